package inside

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

func (s *server) launch(id uint32, start wire.Start) (*process, error) {
	p := &process{id: id, exited: make(chan wire.Exit, 1)}
	// Held across the fork, so that the reaper knows the pid before it can see it end.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return nil, errors.New("the sandbox is closing")
	}
	files, err := s.connect(p, start)
	if err == nil {
		s.spawner.do(func() { p.pid, err = s.fork(id, start, files) })
	}
	for _, f := range files {
		if f != p.terminal.slave && f != p.stdinEnd {
			_ = f.Close()
		}
	}
	if err != nil {
		p.closeInputs()
		for _, out := range p.outputs {
			_ = out.file.Close()
		}
		return nil, err
	}
	s.byID[id], s.byPID[p.pid] = p, p
	if p.detached = start.Detach && !s.config.Confine; p.detached {
		s.detached.Add(1)
	}
	select {
	case s.forked <- struct{}{}:
	default:
	}
	return p, nil
}

// connect makes the process's descriptors, and returns its ends of them in order.
func (s *server) connect(p *process, start wire.Start) (files []*os.File, err error) {
	keep := func(f *os.File, failed error) {
		files, err = append(files, f), errors.Join(err, failed)
	}
	if start.Stdin == wire.Terminal || start.Stdout == wire.Terminal || start.Stderr == wire.Terminal {
		if p.terminal, err = s.takeTerminal(start); err != nil {
			return nil, fmt.Errorf("open a terminal: %w", err)
		}
		kind := wire.Stdout
		if start.Stdout != wire.Terminal {
			kind = wire.Stderr
		}
		p.outputs = append(p.outputs, &output{file: p.terminal.master, kind: kind})
		if start.Controlling() != 0 {
			p.keyboard = &input{stream: s.conn.Open(p.id + 1), file: p.terminal.master}
		}
	}
	switch start.Stdin {
	case wire.Terminal:
		keep(p.terminal.slave, nil)
	case wire.Pipe:
		theirs, ours, failed := pipe(0)
		p.stdin, p.stdinEnd = &input{stream: s.conn.Open(p.id), file: ours}, theirs
		keep(theirs, failed)
	case wire.Inherited:
		keep(os.NewFile(wire.StdinFD, "stdin"), nil)
	default:
		keep(os.Open(os.DevNull))
	}
	for i, endpoint := range []wire.Endpoint{start.Stdout, start.Stderr} {
		switch endpoint {
		case wire.Terminal:
			keep(p.terminal.slave, nil)
		case wire.Merged:
			keep(files[1], nil)
		default:
			theirs, ours, failed := pipe(1)
			p.outputs = append(p.outputs, &output{file: ours, kind: wire.Stdout + wire.Kind(i)})
			keep(theirs, failed)
		}
	}
	if start.Gated {
		theirs, ours, failed := pipe(0)
		p.gate = ours
		keep(theirs, failed)
	}
	if start.State {
		p.state, _ = os.CreateTemp(s.scratch, ".bulkhead-") // with no room for it, the command still runs
	}
	return files, err
}

// pipe returns the end that the process gets (0 to read, 1 to write), which blocks, and ours, which does not.
func pipe(end int) (theirs, ours *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	err = unix.SetNonblock(fds[1-end], true)
	return os.NewFile(uintptr(fds[end]), "pipe"), os.NewFile(uintptr(fds[1-end]), "pipe"), err
}

// fork runs on the spawner, so that its checks see what the command will see.
func (s *server) fork(id uint32, start wire.Start, files []*os.File) (int, error) {
	dir, argv := string(start.Dir), []string(start.Argv)
	if err := unix.Access(dir+"/.", unix.X_OK); err != nil {
		return 0, failure(wire.BadDir, "cannot enter %s: %v", dir, err)
	}
	path := s.shell
	if argv[0] == "" {
		argv[0] = filepath.Base(path)
	} else if path = lookPath(argv[0], dir, start.Env); path == "" {
		return 0, failure(wire.NotFound, "%s: command not found", argv[0])
	}
	attr := &syscall.ProcAttr{Dir: dir, Env: start.Env, Sys: &syscall.SysProcAttr{Setsid: true}}
	if fd := start.Controlling(); fd != 0 {
		attr.Sys.Setctty, attr.Sys.Ctty = true, fd
	}
	for _, f := range files {
		attr.Files = append(attr.Files, f.Fd())
	}
	defer markChildren(id)()
	pid, err := syscall.ForkExec(path, argv, attr)
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line, as a shell would take it
		pid, err = syscall.ForkExec(s.shell, append([]string{s.shell, path}, argv[1:]...), attr)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0, failure(wire.NotFound, "%s: %v", argv[0], err)
	case errors.Is(err, unix.E2BIG):
		return 0, failure(wire.Unsupported, "the command is longer than Linux passes to a program; write it to a file, and run that")
	case err != nil:
		return 0, failure(wire.NotExecutable, "%s: %v", argv[0], err)
	}
	return pid, nil
}

// lookPath searches the command's own PATH. As in a shell, a file that is not executable is the last resort, for its error.
func lookPath(name, dir string, env []string) (found string) {
	if strings.Contains(name, "/") {
		return name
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
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			if found = path; unix.Access(path, unix.X_OK) == nil {
				break
			}
		}
	}
	return found
}
