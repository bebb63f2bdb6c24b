// Package jobs is a command while it runs: its output, its input, and waiting on it.
package jobs

import (
	"io"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs/screen"
	"bulkhead/internal/jobs/text"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/wire"
)

// Why a job ended.
const (
	Exit      = "exit"
	Signalled = "signal"
	Timeout   = "timeout"
	Cancelled = "cancelled"
	Killed    = "killed"
	Idle      = "idle"
	OOM       = "oom"
	Detached  = "detached" // it was still running when its server left it
)

// A job's status.
const (
	Running = "running"
	Exited  = "exited"
	Refused = "refused"
)

// Grace is how long a job has between SIGTERM and SIGKILL.
const Grace = time.Second

// Size is a terminal's size.
type Size = wire.Size

// Options describe a new job.
type Options struct {
	Receipt backends.Receipt
	// Writers get stdout and stderr, in order, and may be nil. One that fails closes that stream for the command. Unmasked
	// are the same, and come before Masking, which may be nil.
	Writers, Unmasked [2]io.Writer
	Masking           *Masking
	// Drained is called after the last write.
	Drained func()
	// Resizing, if set, is called before the program learns that its terminal has a new size.
	Resizing func(from, to Size)
	// Unread keeps the output since the last Take. With a Terminal, it also renders the screen.
	Unread   bool
	Terminal *Size
}

// Job is one command. Its methods are safe for concurrent use.
type Job struct {
	ID string

	options Options
	process *sandboxinit.Process
	bound   chan struct{}
	screen  *screen.Screen
	masker  *masker // nil without Masking
	done    chan struct{}

	mu       sync.Mutex
	receipt  backends.Receipt
	cwd      string
	reason   string // why we are stopping it
	grace    time.Duration
	size     Size
	unread   [2]*text.Window
	watchers map[*matcher]struct{}
	changed  chan struct{}
	active   time.Time
	drained  bool
	told     int // how many notices Take has returned
	denied   int // how many denials TakeDenials has returned
	waiters  int // the calls that are in Wait
	in       inputState
	takeover takeover
}

// New returns a job that can take output at once. It needs Bind before anything else.
func New(options Options) *Job {
	j := &Job{ID: options.Receipt.ID, options: options, receipt: options.Receipt, cwd: options.Receipt.Cwd,
		bound: make(chan struct{}), done: make(chan struct{}), active: time.Now(), watchers: map[*matcher]struct{}{}}
	if options.Masking != nil {
		j.masker = newMasker(j, *options.Masking)
	}
	if options.Terminal != nil {
		j.size = *options.Terminal
	}
	if options.Unread {
		j.unread = [2]*text.Window{text.NewWindow(), text.NewWindow()}
		if options.Terminal != nil {
			j.screen = screen.New(j.size.Cols, j.size.Rows, j.answerQuery)
		}
	}
	return j
}

// Bind joins the job to its process.
func (j *Job) Bind(process *sandboxinit.Process) {
	j.process = process
	close(j.bound)
}

func streamOf(stderr bool) int {
	if stderr {
		return 1
	}
	return 0
}

func (j *Job) writeTo(writers *[2]io.Writer, stderr bool, data []byte) {
	w := &writers[streamOf(stderr)]
	if *w == nil {
		return
	}
	if _, err := (*w).Write(data); err != nil {
		*w = nil
		go func() { <-j.bound; j.process.Mute(stderr) }()
	}
}

// deliver takes output that has been masked.
func (j *Job) deliver(stderr bool, data []byte) {
	stream := streamOf(stderr)
	j.writeTo(&j.options.Writers, stderr, data)
	if j.screen != nil {
		_, _ = j.screen.Write(data) // neither this nor a window can fail
	}
	j.mu.Lock()
	if j.options.Unread {
		_, _ = j.unread[stream].Write(data)
	}
	watchers := slices.Collect(maps.Keys(j.watchers))
	j.active = time.Now()
	j.notify()
	j.mu.Unlock()

	// A client's pattern can be slow, and must not keep anyone from stopping or reading the job.
	for _, m := range watchers {
		m.feed(stream, data)
	}
}

// Drained implements sandboxinit.Sink.
func (j *Job) Drained() {
	j.FlushOutput()
	if j.options.Drained != nil {
		j.options.Drained()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.drained = true
	j.notify()
}

func (j *Job) notify() {
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}

// Changed returns a channel that is closed at the job's next output, resize or change of state.
func (j *Job) Changed() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return j.changed
}

// Done is closed once the job has ended and its receipt is final.
func (j *Job) Done() <-chan struct{} { return j.done }

// Finish records the end of the job. cwd is where its shell was by then.
func (j *Job) Finish(receipt backends.Receipt, cwd string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.receipt, j.cwd = receipt, cwd
	j.takeover.held = false
	if j.screen != nil {
		j.screen.Close()
	}
	close(j.done)
	j.notify()
}

// Amend changes the receipt of a running job. It must replace, not alter, the maps that the receipt holds.
func (j *Job) Amend(change func(*backends.Receipt)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.receipt)
}

// Receipt returns the receipt as it stands.
func (j *Job) Receipt() backends.Receipt {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.receipt
}

// State is what can be seen of a job besides its output.
type State struct {
	PID        int // inside the sandbox
	Size       Size
	Active     time.Time // the last output, input or call
	Drained    bool      // no more output can come, not even from children that it left behind
	TakenOver  bool
	StopReason string // set once Stop has been called
}

// State returns the job's state.
func (j *Job) State() State {
	j.mu.Lock()
	defer j.mu.Unlock()
	return State{PID: j.process.PID, Size: j.size, Active: j.active, Drained: j.drained, TakenOver: j.takeover.held, StopReason: j.reason}
}

// Terminal reports whether the job has a terminal.
func (j *Job) Terminal() bool { return j.options.Terminal != nil }

// Touch puts off the idle expiry.
func (j *Job) Touch() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.active = time.Now()
}

// Stop ends the job's whole process tree, and returns once it is gone. After the job's own exit it ends the children
// that were left behind. The first reason given stands.
func (j *Job) Stop(reason string, grace time.Duration) {
	j.mu.Lock()
	select {
	case <-j.process.Done():
	default:
		if j.reason == "" {
			j.reason = reason
		}
	}
	if grace > 0 {
		grace = max(grace, j.grace)
	}
	if j.takeover.held { // a program that is asked to end may turn echo back on while a person types a password
		grace = 0
	}
	j.mu.Unlock()
	j.process.Stop(grace)
}

// Signal signals the job's foreground process group, as a key on a terminal does.
func (j *Job) Signal(sig syscall.Signal) { j.process.Signal(sig) }

// InputRead returns how much of its piped stdin the job consumed. It waits for the job's process to end.
func (j *Job) InputRead() int64 {
	exit, _ := j.process.Wait()
	return exit.InputRead
}
