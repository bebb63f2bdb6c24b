package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/prestart"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// Self is this very binary, even if its file has been replaced since it started.
const Self = prestart.Self

const readyWithin = 2 * time.Minute // generous, for a machine under emulation

// Sandbox is an init that runs as, or under, a child process of ours. It implements backends.Sandbox.
type Sandbox struct {
	io.Reader
	io.Writer
	// Verdict is what Report returns.
	Verdict backends.Report
	// Foreign means that commands are not processes of this host.
	Foreign bool
	// Cleanup, if set, runs once the child has ended.
	Cleanup func()

	pid     int
	wait    func()
	pipes   [3]*os.File // its stdin, stdout and stderr
	last    bool        // this process ends soon after the sandbox does
	emptied atomic.Bool
	closing sync.Once
}

// Command returns the command that runs this binary as an init.
func Command() *exec.Cmd {
	return &exec.Cmd{Path: Self, Args: []string{"bulkhead", wire.InitArg}, Dir: "/"}
}

// Start starts cmd, which must run the init with the protocol on its stdin and stdout.
func Start(cmd *exec.Cmd) (*Sandbox, error) {
	if cmd.Env == nil {
		cmd.Env = []string{} // nil would hand over all of ours
	}
	// A session of its own keeps the terminal's Ctrl-C from reaching the sandbox itself.
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setsid = true
	if !slices.Equal(cmd.Args, Command().Args) {
		prestart.Discard()
	} else if started := prestart.Take(cmd.SysProcAttr, cmd.ExtraFiles); started != nil {
		s := newSandbox(started.PID, started.Wait, started.Pipes)
		s.last = true
		return s, nil
	}
	ours, theirs, err := prestart.Pipes()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	if err := cmd.Start(); err != nil {
		closeAll(ours)
		return nil, err
	}
	return newSandbox(cmd.Process.Pid, func() { _ = cmd.Wait() }, ours), nil
}

func newSandbox(pid int, wait func(), pipes [3]*os.File) *Sandbox {
	return &Sandbox{Writer: pipes[0], Reader: pipes[1], pid: pid, wait: wait, pipes: pipes}
}

// Configure has the init close the sandbox off, and returns its evidence. On an error the sandbox is closed. The error is
// *backends.Unavailable if the init never answered, or found that the host does not allow what it was asked.
func (s *Sandbox) Configure(ctx context.Context, config wire.Config) (wire.Evidence, error) {
	ctx, cancel := context.WithTimeout(ctx, readyWithin)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = s.Close() })
	evidence, err := s.handshake(config)
	if !stop() {
		return evidence, fmt.Errorf("open the sandbox: %w", ctx.Err())
	}
	if err == nil {
		return evidence, nil
	}
	defer s.Close()
	failure, answered := errors.AsType[*wire.Failure](err)
	switch {
	case !answered:
		return evidence, &backends.Unavailable{Gap: backends.Gap{Reason: cmp.Or(s.LastWords(), "the init did not start: "+err.Error())}}
	case failure.Code == wire.Unsupported:
		return evidence, &backends.Unavailable{Gap: backends.Gap{Reason: failure.Message}}
	case failure.Code == wire.NoMounts:
		return evidence, &backends.Unavailable{Gap: NamespaceGap(failure.Message)}
	case failure.Code == wire.NoOverlay:
		return evidence, &backends.Unavailable{Gap: backends.Gap{Reason: failure.Message,
			Fix: "use Linux 5.11 or later, no mounts inside the workspace, and XDG_STATE_HOME on a local filesystem such as ext4"}}
	case failure.Code == wire.Changed:
		return evidence, fmt.Errorf("%w: %w", ErrChanged, err)
	}
	return evidence, fmt.Errorf("set up the sandbox: %w", err)
}

func (s *Sandbox) handshake(config wire.Config) (evidence wire.Evidence, err error) {
	conn := wire.NewConn(s, s) // the init says nothing more unasked, so this reads no further than its answer
	if err := conn.SendJSON(wire.Configure, 0, config); err != nil {
		return evidence, err
	}
	f, err := conn.Receive()
	if err != nil {
		return evidence, err
	}
	err = sandboxinit.DecodeAnswer(f, &evidence)
	return evidence, err
}

// LastWords is what the launcher wrote to stderr before it failed.
func (s *Sandbox) LastWords() string {
	_ = s.pipes[2].SetReadDeadline(time.Now().Add(sandboxinit.ExitWithin))
	text, _ := io.ReadAll(io.LimitReader(s.pipes[2], 1024))
	return strings.Join(strings.Fields(string(text)), " ")
}

// Report implements backends.Sandbox.
func (s *Sandbox) Report() backends.Report {
	report := s.Verdict
	if !s.Foreign {
		report.Launcher = s.pid
	}
	return report
}

// TakesSockets reports whether the init's sockets are this kernel's, so that it may hand them over.
func (s *Sandbox) TakesSockets() bool { return !s.Foreign }

// TakeSocket returns the connection that the init has just handed over, and the port on which it accepted that.
func (s *Sandbox) TakeSocket() (*net.TCPConn, int, error) { return wire.TakeOver(s.pipes[0]) }

// Emptied notes that the init has said that no command is left.
func (s *Sandbox) Emptied() { s.emptied.Store(true) }

// Close ends the stream, at which the init kills what is left and exits.
func (s *Sandbox) Close() error {
	s.closing.Do(func() {
		if closeAll(s.pipes); s.last && s.emptied.Load() {
			return // the kernel takes milliseconds over its namespaces, and nothing depends on that
		}
		// The group holds the launcher and the init. Commands have sessions of their own.
		overdue := time.AfterFunc(sandboxinit.ExitWithin, func() { _ = syscall.Kill(-s.pid, syscall.SIGKILL) })
		s.wait() // its status says nothing about any command
		overdue.Stop()
		if s.Cleanup != nil {
			s.Cleanup()
		}
	})
	return nil
}

func closeAll(files [3]*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// ConfigFor returns the settings that every confining backend shares. The backend adds what it has set up itself.
func ConfigFor(spec backends.Spec) (wire.Config, error) {
	p := spec.Policy
	if p.Unconfined {
		return wire.Config{}, &backends.Unavailable{Gap: backends.Gap{
			Reason: fmt.Sprintf("profile %q runs commands on the host", p.Profile), Fix: "leave out --backend, or use --profile workspace"}}
	}
	plan, err := mounts.Prepare(p)
	if err == nil && p.Access == policy.Review {
		plan, err = plan.Overlaid(p, spec.Upper, spec.Work)
	}
	return wire.Config{Plan: plan, Confine: true, Root: os.Geteuid() == 0, Anonymous: p.Anonymous, Stdin: spec.Stdin != nil,
		OpenNet: p.Net.Open, FileSize: int64(p.Limits.FileSize), TempParent: os.TempDir(), Home: p.Env["HOME"], Path: os.Getenv("PATH")}, err
}
