package relay

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// Main runs a relay, and returns its exit status.
func Main(mode string, args []string) int {
	var status int
	var err error
	if mode == Supervise && len(args) > 0 {
		status, err = supervise(args)
	} else {
		err = report(mode, os.Stdin)
	}
	if err != nil {
		_, _ = os.Stderr.WriteString("bulkhead agent: " + err.Error() + "\n")
		return 1
	}
	return status
}

// report sends an event with any input, and prints the reply.
func report(event string, input io.Reader) error {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "the socket")
	defer socket.Close()
	if err := syscall.Connect(fd, &syscall.SockaddrUnix{Name: os.Getenv(SocketVariable)}); err != nil {
		return os.NewSyscallError("connect", err)
	}
	_, err = socket.WriteString(event + "\n")
	if err == nil && input != nil {
		_, err = io.Copy(socket, input)
	}
	if err == nil {
		err = syscall.Shutdown(fd, syscall.SHUT_WR)
	}
	if err == nil {
		_, err = io.Copy(os.Stdout, socket)
	}
	return err
}

// supervise stands where a shell would. The kernel does not stop a process group that has no parent in its session, so
// without it a client that suspends itself would wait for ever to be continued.
func supervise(argv []string) (status int, err error) {
	// A job is stopped by a signal to each of its processes, and the client must have time to end as it likes.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGHUP)
	attributes := &syscall.SysProcAttr{Setpgid: true, Foreground: true, Ctty: 0}
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: attributes})
	if err != nil {
		return 0, &os.PathError{Op: "start", Path: argv[0], Err: err}
	}
	for {
		var state syscall.WaitStatus
		_, err := syscall.Wait4(pid, &state, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 0, err
		case state.Stopped():
			_ = report(Stopped, nil) // if nobody hears, the client simply goes on
			_ = syscall.Kill(-pid, syscall.SIGCONT)
		case state.Signaled():
			return 128 + int(state.Signal()), nil
		default:
			return state.ExitStatus(), nil
		}
	}
}
