package undo

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// surveyor finds the paths that may differ from the index, where no watcher can tell. It costs one stat for each entry,
// and lists no directory: one that has gained or lost a name has a new change time itself.
type surveyor struct {
	helpers chan struct{}
	done    sync.WaitGroup

	mu    sync.Mutex
	stale []string
}

// survey looks at everything at and below dirs. It changes nothing.
func survey(w *workspace, x *index, dirs []string) (stale []string) {
	s := surveyor{helpers: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8)-1)}
	for _, dir := range dirs {
		n, at := x.nearest(dir)
		if at != dir {
			if n.isKeptDir() {
				s.report(dir)
			}
			continue
		}
		if now, err := w.stat(dir); err != nil || n.racy || !n.sameStamp(&now) {
			s.report(dir)
		}
		if fd, err := w.open(dir, unix.O_PATH|unix.O_DIRECTORY); err == nil {
			s.look(fd, dir, n)
		}
	}
	s.done.Wait()
	return s.stale
}

func (s *surveyor) report(p string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = append(s.stale, p)
}

// look compares the entries of an open directory, and closes it.
func (s *surveyor) look(fd int, dir string, n *node) {
	defer unix.Close(fd)
	var st unix.Stat_t
	for _, kid := range n.kids {
		if kid.name == outside { // it is surveyed when it is named
			continue
		}
		err := unix.Fstatat(fd, kid.name, &st, unix.AT_SYMLINK_NOFOLLOW)
		if err != nil && !gone(err) {
			return // the directory is closed, and a checkpoint opens it whenever it changes
		}
		if now := entryOf(&st, 0); err != nil || kid.racy || !kid.sameStamp(&now) {
			s.report(join(dir, kid.name))
		}
		if len(kid.kids) == 0 {
			continue
		}
		sub, err := unix.Openat(fd, kid.name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		select {
		case s.helpers <- struct{}{}:
			s.done.Go(func() {
				s.look(sub, join(dir, kid.name), kid)
				<-s.helpers
			})
		default:
			s.look(sub, join(dir, kid.name), kid)
		}
	}
}
