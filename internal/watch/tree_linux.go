package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxWatches = 100_000
	maxNames   = 1_000_000
	// gather lets events collect, so that a busy job does not wake the server for each one.
	gather = time.Millisecond
)

// Limits bound what a Tree takes. Past them it says what it cannot see.
type Limits struct {
	// Watches is how many directories get an inotify watch. The rest are polled.
	Watches int
	// Names is how many entries are remembered.
	Names int
	// JournalBytes is how much memory the journal's events take.
	JournalBytes int
}

// Tree watches a workspace. It follows no link, and is safe for use by many goroutines.
type Tree struct {
	rootDir *os.File
	inotify *inotify
	limits  Limits
	done    sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	root    *directory
	byWatch map[int]*directory
	polled  map[*directory]bool
	names   int
	// queue holds the directories that the background walk has yet to read. walk is closed when that ends, and then nil.
	queue     []*directory
	walk      chan struct{}
	overflows int
	// unseenChange is the latest change time found on a directory that had no watch when it changed.
	unseenChange             int64
	unwatched, everUnwatched tally
	journal                  journal
	subscribers              map[chan struct{}]bool
}

// Open starts to watch a workspace and returns at once; one walk in the background adds the watches. It takes at most a
// quarter of the user's inotify watches, which leaves enough for an editor and for other servers.
func Open(workspace string) (*Tree, error) {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", workspace, err)
	}
	allowed, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", workspace, err)
	}
	return OpenWithin(workspace, Limits{Watches: min(allowed/4, maxWatches), Names: maxNames, JournalBytes: maxJournalBytes})
}

// OpenWithin is Open with limits of the caller's choosing.
func OpenWithin(workspace string, limits Limits) (*Tree, error) {
	rootDir, err := os.OpenFile(workspace, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("watch the workspace: %w", err)
	}
	instance, err := openInotify(64 << 10)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("watch %s: %w", workspace, err), rootDir.Close())
	}
	t := &Tree{
		rootDir: rootDir, inotify: instance, limits: limits, journal: journal{limit: limits.JournalBytes},
		byWatch: map[int]*directory{}, polled: map[*directory]bool{}, subscribers: map[chan struct{}]bool{},
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.restart()
	t.done.Go(t.listen)
	return t, nil
}

// Close stops watching. Between still answers for earlier marks.
func (t *Tree) Close() error {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	err := t.inotify.close()
	t.done.Wait()
	return errors.Join(err, t.rootDir.Close())
}

// listen keeps the kernel's queue short between marks.
func (t *Tree) listen() {
	for t.inotify.await() {
		time.Sleep(gather)
		t.mu.Lock()
		t.drain()
		t.mu.Unlock()
	}
}

func (t *Tree) drain() {
	if t.closed {
		return
	}
	events, overflows := t.journal.next(), t.overflows
	t.inotify.drain(t.handle)
	if t.journal.next() == events && t.overflows == overflows {
		return
	}
	for subscriber := range t.subscribers {
		select {
		case subscriber <- struct{}{}:
		default:
		}
	}
}

// Subscribe returns a channel that gets a value about a millisecond after the workspace changes, and a function that ends
// that. Changes close together share one value; ask Touched what they were.
func (t *Tree) Subscribe() (changed <-chan struct{}, cancel func()) {
	subscriber := make(chan struct{}, 1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribers[subscriber] = true
	return subscriber, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.subscribers, subscriber)
	}
}

// Ready waits until the walk that adds the watches has ended. A mark from before then vouches for nothing.
func (t *Tree) Ready(ctx context.Context) error {
	t.mu.Lock()
	walk := t.walk
	t.mu.Unlock()
	if walk == nil {
		return nil
	}
	select {
	case <-walk:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Mark returns the present moment: every change that was complete before the call lies before it. It costs two system
// calls when nothing has changed.
func (t *Tree) Mark() Mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.mark()
}

func (t *Tree) mark() Mark {
	t.drain()
	t.journal.marked = t.journal.next()
	return Mark{
		seq: t.journal.marked, clock: FileClock(), walked: t.walk == nil && !t.closed,
		overflows: t.overflows, unwatched: t.unwatched, everUnwatched: t.everUnwatched,
	}
}

// Touched returns what may have changed from a mark until now.
func (t *Tree) Touched(since Mark) Touched {
	t.mu.Lock()
	touched := Touched{Now: t.mark()}
	events, lost := t.journal.between(since, touched.Now)
	complete := since.walked && touched.Now.walked && since.overflows == t.overflows && lost == 0 && t.unwatched[untracked] == 0
	for d := range t.polled {
		if !t.polled[d.parent] {
			touched.Unwatched = append(touched.Unwatched, d.path)
		}
	}
	t.mu.Unlock()
	if !complete {
		touched.Unwatched = []string{"."}
	}
	slices.Sort(touched.Unwatched)
	touched.Paths = distinctPaths(events)
	return touched
}

// Find returns the paths of the entries whose names match, sorted, from memory. Call it after Ready. It sees no files in
// the directories that Touched names as unwatched, nor past the limit of names; complete says whether there are none such.
func (t *Tree) Find(match func(name string, isDir bool) bool) (paths []string, complete bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drain()
	complete = t.walk == nil && len(t.polled) == 0
	var visit func(d *directory)
	visit = func(d *directory) {
		complete = complete && !d.partial
		for name, sub := range d.entries {
			if match(name, sub != nil) {
				paths = append(paths, path.Join(d.path, name))
			}
			if sub != nil {
				visit(sub)
			}
		}
	}
	visit(t.root)
	slices.Sort(paths)
	return paths, complete
}

// Between returns the net changes between two marks, sorted by path, and the reasons why there may have been more.
func (t *Tree) Between(from, to Mark) (changes []Change, incomplete []string) {
	t.mu.Lock()
	events, lost := t.journal.between(from, to)
	t.mu.Unlock()
	incomplete = gaps(from, to)
	if lost > 0 {
		incomplete = append(incomplete, fmt.Sprintf("the oldest %d events are no longer kept", lost))
	}
	return coalesce(events), incomplete
}

// QuietSince reports whether it is certain that no entry has been created, replaced or removed since a mark. Directories
// without a watch are judged by their change times, so it waits for the first walk and costs one stat for each of those.
func (t *Tree) QuietSince(ctx context.Context, from Mark) bool {
	if t.Ready(ctx) != nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.mark()
	if now.seq != from.seq || now.overflows != from.overflows || !now.walked || t.unwatched[untracked] > 0 {
		return false
	}
	if from.walked && len(t.polled) == 0 {
		return true
	}
	for _, d := range slices.Collect(maps.Keys(t.polled)) {
		t.poll(d)
	}
	return t.unseenChange < from.clock
}

// FileClock returns the earliest time, in nanoseconds, that the kernel can give to a file changed from now on. It lags
// the real time by up to a tick.
func FileClock() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // every Linux has this clock
	return now.Nano()
}

// Recent reports whether a file changed so shortly before it was read that a later change could get the same time. clock is
// what FileClock gave before the reading.
func Recent(changed, clock int64) bool {
	if changed%int64(time.Second) == 0 { // a filesystem that keeps whole seconds, or even pairs of them
		clock -= int64(2 * time.Second)
	}
	return changed >= clock
}

// KeepAccessTime has reading through fd leave the file's access time alone, since commands can see that. The kernel allows it
// only to the file's owner.
func KeepAccessTime(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME) }
