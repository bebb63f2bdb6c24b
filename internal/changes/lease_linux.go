package changes

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/watch"
)

// A recording that took longer than slowRecord is done after the command's reply, a while later.
const (
	slowRecord = time.Millisecond
	lateRecord = 100 * time.Millisecond
)

// use is this process's hold on the overlay. It outlasts the last job, because an idle sandbox still has the overlay
// mounted and may have processes writing to it. Another process asks for it by writing to the knock pipe.
type use struct {
	sync.Mutex
	lock     *os.File
	knock    *os.File // open while the lock is held for a mount
	jobs     int
	holder   any
	unmounts []func()
	watcher  *watch.Tree
	mounted  watch.Mark
	cost     time.Duration
	late     *time.Timer
}

// Lease lets one job run on the overlay.
type Lease struct {
	area *Area
	once sync.Once
}

// BeginAs takes a lease for a job of one holder. Each holder has a sandbox of its own, and its jobs share the overlay. While
// they run, the jobs of other holders and processes, Apply and Discard wait for ten seconds and then get ErrBusy.
//
// A mounted overlay does not notice when the host creates, replaces or deletes files. So if no job is running, BeginAs
// first ends the mount, unless w shows that the workspace has not changed since it began. With a nil w it always does.
func (a *Area) BeginAs(ctx context.Context, w *watch.Tree, holder any) (*Lease, error) {
	u := &a.use
	err := retry(ctx, a.patience, func() (bool, error) {
		if !u.TryLock() {
			return false, nil
		}
		defer u.Unlock()
		if u.jobs > 0 && u.holder != holder {
			return false, nil
		}
		stillMounted := u.knock != nil && u.holder == holder
		current := u.jobs > 0 || stillMounted && w != nil && w == u.watcher && w.QuietSince(ctx, u.mounted)
		u.holder = holder
		if !current {
			if locked, err := a.acquire(); !locked {
				return false, err
			}
			if err := a.prepareMount(ctx, w); err != nil {
				return false, errors.Join(err, a.release())
			}
		}
		u.jobs++
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	return &Lease{area: a}, nil
}

// Mounted tells the area that the caller has mounted the overlay, and how to end that. The area calls unmount once,
// between jobs or from Close, when the mount is stale or someone else needs the overlay. unmount returns when the
// sandbox's processes are gone. It may use a Copy, but must not call the Area, or wait for a lock that is held around
// such a call.
func (l *Lease) Mounted(unmount func()) {
	u := &l.area.use
	u.Lock()
	defer u.Unlock()
	u.unmounts = append(u.unmounts, unmount)
}

// End ends the job and records what the host has at the paths that it touched. If that fails, the next call that
// needs the record makes it, or reports why it cannot.
func (l *Lease) End() {
	l.once.Do(func() {
		a, u := l.area, &l.area.use
		u.Lock()
		defer u.Unlock()
		u.jobs--
		if u.late != nil || u.knock == nil {
			return
		}
		if u.cost < slowRecord {
			var err error
			if u.cost, err = a.timedRecord(0); err == nil {
				return
			}
		}
		u.late = time.AfterFunc(lateRecord, func() {
			u.Lock()
			u.late = nil
			u.Unlock()
			cost, _ := a.timedRecord(a.patience)
			u.Lock()
			u.cost = cost
			u.Unlock()
		})
	})
}

func (a *Area) timedRecord(patience time.Duration) (time.Duration, error) {
	start := time.Now()
	err := a.withBooks(context.Background(), patience, func() error { return nil })
	return time.Since(start), err
}

// acquire tries once for the use lock with nothing mounted. The caller holds a.use and no job is running.
func (a *Area) acquire() (bool, error) {
	a.unmount()
	locked, err := flock(a.use.lock, unix.LOCK_EX)
	if !locked && err == nil {
		// With no reader or a full pipe there is nobody to tell, or they have been told.
		if fd, err := unix.Open(a.path("knock"), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Write(fd, []byte{0})
			unix.Close(fd)
		}
	}
	return locked, err
}

func (a *Area) prepareMount(ctx context.Context, w *watch.Tree) error {
	u := &a.use
	if u.watcher = w; w != nil {
		u.mounted = w.Mark()
	}
	a.keepReserve()
	start := time.Now()
	err := a.withBooks(ctx, a.patience, func() error {
		u.cost = time.Since(start)
		if a.holdsStaleCopy(".", a.base.root) {
			if err := a.beginChange(); err != nil { // which ends in tidying
				return err
			}
		}
		a.base.setSince(time.Now().UnixNano())
		// File times lag the clock by up to a tick. Where the kernel can, two looked-at changes in a row make it
		// catch up, so that no later edit is dated before the mount.
		for range 2 {
			if _, err := a.booksFile.Stat(); err != nil {
				return err
			}
			if err := a.booksFile.Chmod(0o600); err != nil {
				return err
			}
		}
		// The overlay shows the upper directory's mode as the workspace's.
		host, err := a.host.stat(".")
		if err != nil {
			return err
		}
		delete(a.upper.lent, ".")
		if upper, err := a.upper.stat("."); err != nil || upper.Mode == host.Mode {
			return err
		}
		return a.upper.chmod(".", host.Mode)
	})
	if err != nil {
		return err
	}
	if u.knock, err = os.OpenFile(a.path("knock"), os.O_RDWR, 0); err == nil {
		go a.answer(u.knock)
	}
	return err
}

// answer gives the overlay up when someone knocks and no job is running. It ends when the pipe is closed.
func (a *Area) answer(knock *os.File) {
	for buf := make([]byte, 4096); ; {
		if _, err := knock.Read(buf); err != nil {
			return
		}
		a.use.Lock()
		if a.use.knock == knock && a.use.jobs == 0 {
			a.unmount()
			_, _ = flock(a.use.lock, unix.LOCK_UN) // whoever knocked brings the baseline up to date
		}
		a.use.Unlock()
	}
}

func (a *Area) unmount() {
	u := &a.use
	for _, unmount := range u.unmounts {
		unmount()
	}
	u.unmounts = nil
	if u.knock != nil {
		u.knock.Close()
		u.knock = nil
	}
}

// release ends the mount, records what its last processes did, and gives up the use lock.
func (a *Area) release() error {
	u := &a.use
	mounted := u.knock != nil
	a.unmount()
	if u.late != nil && u.late.Stop() {
		u.late = nil
	}
	var err error
	if mounted {
		_, err = a.timedRecord(a.patience)
	}
	_, unlock := flock(u.lock, unix.LOCK_UN)
	return errors.Join(err, unlock)
}

// alone calls f under both locks, with nothing mounted.
func (a *Area) alone(f func() error) error {
	u := &a.use
	err := retry(context.Background(), a.patience, func() (locked bool, err error) {
		if !u.TryLock() {
			return false, nil
		}
		if u.jobs == 0 {
			locked, err = a.acquire()
		}
		if !locked {
			u.Unlock()
		}
		return locked, err
	})
	if err != nil {
		return err
	}
	defer u.Unlock()
	a.releaseReserve()
	return errors.Join(a.withBooks(context.Background(), a.patience, f), a.forgetIfEmpty(), a.release())
}
