package inside

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

func (s *standalone) start(p *process, request wire.Start, files []*os.File) (err error) {
	s.spawner.do(func() { p.pid, err = s.fork(p.id, request, files) })
	if err != nil {
		return err
	}
	p.tree = markedTree{id: p.id, session: p.pid, onTerminal: p.terminal.master != nil}
	p.detached = request.Detach && !s.config.Confine
	return nil
}

// fork runs on the spawner, so that its checks see what the command will see.
func (s *standalone) fork(id uint32, request wire.Start, files []*os.File) (int, error) {
	dir := string(request.Dir)
	argv := []string(request.Argv)
	if err := unix.Access(s.realPath(dir)+"/.", unix.X_OK); err != nil {
		return 0, failure(wire.BadDir, "cannot enter %s: %v", dir, err)
	}
	path := s.shell
	if argv[0] == "" {
		argv[0] = filepath.Base(path)
	} else if path = s.lookPath(argv[0], dir, request.Env); path == "" {
		return 0, failure(wire.NotFound, "%s: command not found", argv[0])
	}
	attr := &syscall.ProcAttr{Dir: s.realPath(dir), Env: request.Env, Sys: newSession(request)}
	for _, f := range files {
		attr.Files = append(attr.Files, f.Fd())
	}
	unmark := markChildren(id)
	defer unmark()
	pid, err := syscall.ForkExec(path, argv, attr)
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line, as a shell would take it
		pid, err = syscall.ForkExec(s.shell, append([]string{s.shell, path}, argv[1:]...), attr)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0, failure(wire.NotFound, "%s: %v", argv[0], err)
	case errors.Is(err, unix.E2BIG):
		return 0, unsupported("write it to a file, and run that", "the command is longer than Linux passes to a program")
	case err != nil:
		return 0, failure(wire.NotExecutable, "%s: %v", argv[0], err)
	}
	return pid, nil
}

// lookPath searches the command's own PATH. As in a shell, a file that is not executable is the last resort, for its error.
func (s *standalone) lookPath(name, dir string, env []string) (found string) {
	if strings.Contains(name, "/") {
		return s.realPath(name)
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for _, entry := range filepath.SplitList(search) {
		path := filepath.Join(entry, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		path = s.realPath(path)
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			found = path
			if unix.Access(path, unix.X_OK) == nil {
				break
			}
		}
	}
	return found
}

// reap collects every child, the orphans that come to us included. ended brings SIGCHLD.
func (s *standalone) reap(ended <-chan os.Signal) {
	for range ended {
		for s.reapOne() { // signals merge
		}
	}
}

// reapOne collects a child under the activity's lock, so that none vanishes unnoticed.
func (s *standalone) reapOne() (found bool) {
	s.activity.mu.Lock()
	defer s.activity.mu.Unlock()
	var status syscall.WaitStatus
	var usage syscall.Rusage
	pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, &usage)
	if pid <= 0 {
		return false
	}
	p := s.markReaped(pid)
	s.activity.noteEnd(pid, p)
	if p != nil {
		p.exited <- exitOf(status, &usage)
	}
	return true
}

// markReaped returns the process that had this number, or nil for an orphan. The number is free from now on, so the
// process's tree stops going by it.
func (s *standalone) markReaped(pid int) *process {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	for _, p := range s.server.processes {
		if p.tree.(markedTree).session == pid {
			p.tree = s.leftBehind(p.id)
			return p
		}
	}
	return nil
}

// release has nothing to free: the reaper has collected the process, and its mark finds any children.
func (*standalone) release(*process) {}
