package inside

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/internal/broker"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// earlyTerminals is how many terminals a sandbox with neither mounts nor a broker can reopen by name, as `> /dev/stderr`
// does. Landlock grants only files that exist, and granting all of /dev/pts would expose the user's other terminals.
const earlyTerminals = 8

// setUp reads top to bottom as the order in which a sandbox is closed off.
func (s *standalone) setUp() (wire.Evidence, error) {
	c := s.config
	if c.Render {
		if err := render(c); err != nil {
			return wire.Evidence{}, err
		}
	}
	if c.Render && c.OwnNet {
		if err := raiseLoopback(); err != nil {
			return wire.Evidence{}, failure(wire.Unsupported, "bring up loopback: %v", err)
		}
	}
	for _, m := range c.Plan {
		// An OCI bundle cannot describe a link, and the runtime's new /tmp covers any that was made for it.
		if c.Mounted && !c.Render && m.Kind == mounts.Link && policy.BeneathAny(m.Target, []string{"/tmp", "/dev/shm"}) {
			_ = os.MkdirAll(filepath.Dir(m.Target), 0o755)
			_ = os.Symlink(m.Source, m.Target) // bwrap has made it already
		}
	}
	s.server.stateDir = "/dev/shm"
	temp := ""
	if c.Broker != nil {
		s.broker = new(broker.Link)
		temp = c.Broker.Scratch.TempDir()
		s.server.stateDir = temp
	} else if !c.Mounted {
		var err error
		if s.temp, err = os.MkdirTemp(c.TempParent, "bulkhead-"); err != nil {
			return wire.Evidence{}, fmt.Errorf("make a temporary directory (set TMPDIR to a writable one): %w", err)
		}
		temp = s.temp
		s.server.stateDir = temp
		c.Plan = append(c.Plan, mounts.Mount{Kind: mounts.Bind, Source: s.temp, Target: s.temp, Writable: true, Dir: true})
	}
	for c.Confine && !c.Mounted && c.Broker == nil && len(s.terminals) < earlyTerminals {
		t, err := newNonblockingTerminal()
		if err != nil {
			break // a host without terminals can still run pipes
		}
		s.terminals = append(s.terminals, t)
		c.Plan = append(c.Plan, mounts.Mount{Kind: mounts.Bind, Source: t.slave.Name(), Target: t.slave.Name(), Writable: true})
	}
	if c.Anonymous {
		if err := os.MkdirAll(c.Home, 0o700); err != nil {
			return wire.Evidence{}, err
		}
	}
	if size := uint64(c.FileSize); size > 0 {
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: size}); err != nil {
			return wire.Evidence{}, fmt.Errorf("limit the size of files: %w", err)
		}
	}
	s.shell = findShell(c.Path)

	s.spawner = newSpawner()
	var evidence wire.Evidence
	var err error
	s.spawner.do(func() { evidence, err = s.spawner.confine(c, s.broker) })
	evidence.Temp = temp
	return evidence, err
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// findShell settles on a shell once, so that a command's `export PATH` cannot take it away.
func findShell(path string) string {
	for _, name := range []string{"bash", "sh"} {
		for _, dir := range append([]string{"/bin", "/usr/bin"}, filepath.SplitList(path)...) {
			if shell := filepath.Join(dir, name); filepath.IsAbs(dir) && unix.Access(shell, unix.X_OK) == nil {
				return shell
			}
		}
	}
	return "/bin/sh"
}
