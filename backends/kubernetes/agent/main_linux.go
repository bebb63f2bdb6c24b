package agent

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/seccomp"
)

// As with the init, the roles start here rather than in main, so that any binary with the backend can play them.
func init() {
	if len(os.Args) < 3 || os.Args[1] != Arg {
		return
	}
	var err error
	switch os.Args[2] {
	case Unpack:
		err = load()
	case Keep:
		err = keep()
	case Relay:
		err = relay()
	case Afterwards:
		_, _ = io.Copy(io.Discard, os.Stdin) // however it ends, the server is done with the pod
		err = syscall.Exec(os.Args[3], os.Args[3:], os.Environ())
	default:
		err = fmt.Errorf("unknown role %q", os.Args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bulkhead:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// load ends the loader only once the server has heard that all is well, since that ends this process too.
func load() error {
	if err := Extract(os.Stdin, Dir); err != nil {
		return err
	}
	fmt.Print(Loaded)
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	return os.WriteFile(ReadyFile, nil, 0o644)
}

// rendezvous lies in the pod's own network namespace.
func rendezvous() *net.UnixAddr { return &net.UnixAddr{Name: "@bulkhead", Net: "unix"} }

// What the relay asks of the keeper, and the keeper answers, in one byte each.
const (
	online byte = iota
	offline
)

// keep is the container's first process. It takes one relay and becomes its init, so that the pod ends with the init and
// can never be given a second.
func keep() error {
	listener, err := net.ListenUnix("unix", rendezvous())
	if err != nil {
		return err
	}
	if err := listener.SetDeadline(time.Now().Add(Unclaimed)); err != nil {
		return err
	}
	conn, err := listener.AcceptUnix()
	if err != nil {
		return fmt.Errorf("no server came: %w", err)
	}
	var mode [1]byte
	if _, err := io.ReadFull(conn, mode[:]); err != nil {
		return err
	}
	if mode[0] == offline && !goOffline() {
		mode[0] = online
	}
	if _, err := conn.Write(mode[:]); err != nil {
		return err
	}
	file, err := conn.File()
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Dup3(int(file.Fd()), 0, 0), unix.Dup3(int(file.Fd()), 1, 0), file.Close()); err != nil {
		return err
	}
	return syscall.Exec(Binary, []string{"bulkhead", wire.InitArg}, nil)
}

// goOffline filters the calling thread, which is locked during initialisation and is the one that survives an exec.
// It reports what the kernel then does.
func goOffline() bool {
	if unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != nil || seccomp.Offline.Load() != nil {
		return false
	}
	_, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	return errors.Is(err, unix.EACCES)
}
