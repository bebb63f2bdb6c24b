package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"bulkhead/test/harness"
)

// secret stands for anything that a command must not learn.
const secret = "dummy-5ecret-value"

// op is a verb of the probe, with its arguments.
type op []string

// probe is the main of the program that tests run in a sandbox. `probe VERB ARG...` does one thing and exits with 1 if
// that fails. `probe try JSON` does a list of things, and prints each one's error.
func probe(args []string) int {
	if args[0] != "try" {
		if err := op(args).do(); err != nil {
			fmt.Fprintln(os.Stderr, "probe:", err)
			return 1
		}
		return 0
	}
	var ops []op
	if err := json.Unmarshal([]byte(args[1]), &ops); err != nil {
		panic(err)
	}
	failures := make([]string, len(ops))
	for i, o := range ops {
		if err := o.do(); err != nil {
			failures[i] = err.Error()
		}
	}
	if json.NewEncoder(os.Stdout).Encode(failures) != nil {
		return 1
	}
	return 0
}

func (o op) do() error {
	arg := func(i int) string { return append(o[:len(o):len(o)], "", "")[i] }
	a, b := arg(1), arg(2)
	number, _ := strconv.Atoi(a)
	switch o[0] {
	case "read":
		_, err := os.ReadFile(a)
		return err
	case "list":
		_, err := os.ReadDir(a)
		return err
	case "write":
		return os.WriteFile(a, []byte("written by the probe\n"), 0o644)
	case "truncate":
		return os.Truncate(a, 0)
	case "truncate-by-open":
		_, err := unix.Open(a, unix.O_RDONLY|unix.O_TRUNC, 0)
		return err
	case "remove":
		return os.Remove(a)
	case "mkdir":
		return os.Mkdir(a, 0o755)
	case "rename":
		return os.Rename(a, b)
	case "symlink":
		return os.Symlink(a, b)
	case "link":
		return os.Link(a, b)
	case "write-by-hard-link":
		return cmp.Or(os.Link(a, b), op{"write", b}.do())
	case "chmod":
		return os.Chmod(a, 0o600)
	case "touch":
		return os.Chtimes(a, time.Unix(1, 0), time.Unix(1, 0))
	case "setxattr":
		return unix.Setxattr(a, "user.probe", []byte("x"), 0)
	case "dial":
		return dial(a, b)
	case "send-from-pair":
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		return cmp.Or(err, unix.Sendto(pair[0], []byte("x"), 0, &unix.SockaddrUnix{Name: a}))
	case "use-pair":
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		return cmp.Or(err, unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<16), unix.Sendto(pair[0], []byte("x"), 0, nil))
	case "signal":
		return unix.Kill(number, unix.SIGCONT)
	case "trace":
		return unix.PtraceSeize(number)
	case "limit":
		return unix.Prlimit(number, unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
	case "unshare-nothing":
		return unix.Unshare(0)
	case "io-uring":
		var params [120]byte
		if _, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0); errno != 0 {
			return errno
		}
		return nil
	case "user-namespace":
		cmd := again("nothing")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return cmd.Run()
	case "may-gain-privileges":
		set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
		return cmp.Or(err, holds(set == 0))
	case "has-capabilities":
		var caps [2]unix.CapUserData
		return cmp.Or(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]), holds(caps[0].Permitted != 0))
	case "has-variable":
		return holds(os.Getenv(a) != "")
	case "has-descriptor":
		return holds(hasSecretDescriptor())
	case "nothing":
		return nil
	case "idle": // a process of the host's, which lets anyone trace it
		_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // fails without Yama
		fmt.Println("ready")
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	case "daemon": // the middle of a double fork
		cmd := again("beat", a)
		cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Setsid: true}
		return cmd.Start()
	case "beat":
		return beat(a)
	case "serve":
		return serve(a, b)
	case "get":
		return get(a, b)
	case "resolve":
		addresses, err := net.LookupHost(a)
		fmt.Println(addresses)
		return err
	case "under":
		return harness.ExecWithout(a, o[2:])
	}
	panic("no such verb: " + o[0])
}

func again(args ...string) *exec.Cmd { return exec.Command(os.Args[0], args...) }

func holds(condition bool) error {
	if !condition {
		return errors.New("it does not")
	}
	return nil
}

func dial(network, address string) error {
	conn, err := net.DialTimeout(network, address, harness.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte("x"))
	return err
}

func hasSecretDescriptor() bool {
	for fd := 3; fd < 256; fd++ {
		text := make([]byte, len(secret))
		if _, err := unix.Pread(fd, text, 0); err == nil && bytes.Equal(text, []byte(secret)) {
			return true
		}
	}
	return false
}

// beat lengthens a file until that is removed, whatever it is asked.
func beat(path string) error {
	signal.Ignore(unix.SIGTERM, unix.SIGHUP, unix.SIGINT)
	for flags, end := os.O_CREATE, time.Now().Add(2*harness.Patience); time.Now().Before(end); flags = 0 {
		f, err := os.OpenFile(path, flags|os.O_WRONLY|os.O_APPEND, 0o644)
		if err != nil {
			return err
		}
		_, _ = f.WriteString(".")
		_ = f.Close()
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

// serve answers HTTP, once it has made the file "listening".
func serve(network, address string) error {
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	if err := os.WriteFile("listening", nil, 0o644); err != nil {
		return err
	}
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "from inside") }))
}

// get follows redirects. With a scheme, http or socks5, it speaks that to the proxy in its environment.
func get(address, scheme string) error {
	var transport http.Transport
	if scheme != "" {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: scheme, Host: strings.TrimPrefix(os.Getenv("ALL_PROXY"), "http://")})
	}
	response, err := (&http.Client{Transport: &transport}).Get(address)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return err
}
