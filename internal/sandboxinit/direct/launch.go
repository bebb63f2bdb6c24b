package direct

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
)

func (s *server) launch(id uint32, start wire.Start) (*process, error) {
	dir := string(start.Dir)
	if start.Detach {
		return nil, failure(wire.Unsupported, "on %s no command can outlive the server; run it as a background job", platform.Name())
	} else if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, failure(wire.BadDir, "cannot enter %s: it is not a directory", dir)
	}
	cmd, err := command(start)
	if err != nil {
		return nil, err
	}
	cmd.Dir, cmd.Env = dir, append([]string{}, start.Env...) // nil would hand over all of ours
	p := &process{id: id, cmd: cmd, statePath: os.DevNull}

	s.mu.Lock() // held across the start, so that a shutdown misses no process
	defer s.mu.Unlock()
	if s.processes == nil {
		return nil, errors.New("the server is closing")
	}
	theirs, err := p.connect(s.conn, start)
	if err == nil {
		if p.tree, err = startTree(cmd); errors.Is(err, fs.ErrNotExist) {
			err = failure(wire.NotFound, "%v", err)
		} else if err != nil {
			err = failure(wire.NotExecutable, "%v", err)
		}
	}
	for _, f := range theirs {
		_ = f.Close()
	}
	if err != nil {
		p.closeInputs()
		p.closeOutputs()
		p.removeState()
		return nil, err
	}
	s.processes[id] = p
	return p, nil
}

// connect makes the process's descriptors, and returns its ends of them.
func (p *process) connect(conn *wire.Conn, start wire.Start) (theirs []*os.File, err error) {
	pipe := func(theyRead bool) (their, our *os.File) {
		our, their, failed := os.Pipe()
		if theyRead {
			their, our = our, their
		}
		theirs, err = append(theirs, their), errors.Join(err, failed)
		return their, our
	}
	var slave *os.File
	if slices.Contains([]wire.Endpoint{start.Stdin, start.Stdout, start.Stderr}, wire.Terminal) {
		if p.terminal, slave, err = openTerminal(start); err != nil {
			return nil, err
		}
		out := &output{file: p.terminal, kind: wire.Stdout}
		if start.Stdout != wire.Terminal {
			out.kind = wire.Stderr
		}
		if start.Controlling() != 0 {
			p.keyboard = conn.Open(p.id + 1)
		}
		theirs, p.outputs = append(theirs, slave), append(p.outputs, out)
	}
	switch start.Stdin {
	case wire.Terminal:
		p.cmd.Stdin = slave
	case wire.Pipe:
		p.cmd.Stdin, p.stdinEnd = pipe(true)
		p.stdin = conn.Open(p.id)
	}
	var ends [2]*os.File
	for i, endpoint := range []wire.Endpoint{start.Stdout, start.Stderr} {
		switch endpoint {
		case wire.Terminal:
			ends[i] = slave
		case wire.Merged:
			ends[i] = ends[0]
		default:
			out := &output{kind: wire.Stdout + wire.Kind(i)}
			ends[i], out.file = pipe(false)
			p.outputs = append(p.outputs, out)
		}
	}
	p.cmd.Stdout, p.cmd.Stderr = ends[0], ends[1]
	if start.Gated {
		p.cmd.ExtraFiles = make([]*os.File, 1)
		p.cmd.ExtraFiles[0], p.gate = pipe(true)
	}
	if start.State {
		if p.state, _ = os.CreateTemp("", ".bulkhead-"); p.state != nil { // with no room for it, the command still runs
			p.statePath = p.state.Name()
		}
	}
	return theirs, err
}

// lookPath searches the command's own PATH, from the command's own directory.
func lookPath(start wire.Start) (string, error) {
	name, search := start.Argv[0], []string{""}
	for _, entry := range start.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok && filepath.Base(name) == name {
			search = filepath.SplitList(value)
		}
	}
	err := failure(wire.NotFound, "%s: command not found", name)
	for _, dir := range search {
		path := filepath.Join(dir, name)
		if !filepath.IsAbs(path) {
			path = filepath.Join(string(start.Dir), path)
		}
		found, why := exec.LookPath(path)
		if why == nil {
			return found, nil
		} else if errors.Is(why, fs.ErrPermission) {
			err = failure(wire.NotExecutable, "%s: permission denied", name)
		}
	}
	return "", err
}
