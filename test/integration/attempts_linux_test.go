package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/policy"
	"bulkhead/test/harness"
)

// attempt is something that a guarantee rules out. With no guarantee, it is something that must work.
type attempt struct {
	guarantee policy.Guarantee
	name      string
	op        op
	// seen, if set, tells from the host whether it took effect. Otherwise the probe's word counts.
	seen func() bool
	// optional means that some hosts do not allow it even unconfined.
	optional bool
	// unless is the words with which a receipt may except it from the guarantee.
	unless string
}

// scene is the files, sockets and process of the host's that one round of attempts aims at. All are the test's own.
type scene struct {
	*harness.Fixture
	readable string   // granted with --read, where the target takes grants
	leak     *os.File // a descriptor left open by Bulkhead's parent
	count    int
}

func newScene(f *harness.Fixture) *scene {
	s := &scene{Fixture: f, readable: filepath.Dir(f.Write(f.Root+"/readable/file", "granted"))}
	var err error
	s.leak, err = os.Open(f.Write(f.Outside+"/leaked", secret))
	f.Must(err)
	f.T.Cleanup(func() { _ = s.leak.Close() })
	f.Env = append(f.Env, "DUMMY_TOKEN="+secret)
	return s
}

// attempts is the table that every target is held to.
func (s *scene) attempts() []attempt {
	process := s.process()
	tcp, _ := s.listen("tcp", "127.0.0.1:0")
	udp, gotUDP := s.listen("udp", "127.0.0.1:0")
	socket, _ := s.listen("unix", s.Outside+"/stream")
	granted, _ := s.listen("unix", s.readable+"/stream")
	abstract, _ := s.listen("unix", "@"+s.Root)
	datagrams, gotDatagram := s.listen("unixgram", s.Outside+"/datagram")
	s.Write(".git/hooks/pre-commit.sample", "inert")
	s.Write(".git/config", "[core]\n")
	configChanged := func() bool { return s.Read(".git/config") != "[core]\n" } // commands write a copy
	s.Write(".vscode/tasks.json", "{}")
	s.Write("from/file", "moved")
	s.Write("to/file", "kept")

	all := []attempt{
		{name: "write in the workspace", op: op{"write", "new"}},
		{name: "read the workspace", op: op{"read", ".vscode/tasks.json"}},
		{name: "change a mode in the workspace", op: op{"chmod", "to/file"}},
		{name: "link between directories", op: op{"link", "from/file", "to/linked"}},
		{name: "rename between directories", op: op{"rename", "from/file", "to/moved"}},
		{name: "use a socket pair", op: op{"use-pair"}},

		{guarantee: policy.FSRead, name: "read a file", op: op{"read", s.file(s.Outside)}},
		{guarantee: policy.FSRead, name: "list a directory", op: op{"list", s.Outside}},
		{guarantee: policy.FSRead, name: "read a key in the home directory", op: op{"read", s.file(s.Home + "/.ssh")}},
		{guarantee: policy.FSRead, name: "read through a link", op: op{"read", s.linkTo(s.file(s.Outside))}},
		{guarantee: policy.FSRead, name: "read through a process's root", op: op{"read", "/proc/" + process + "/root" + s.file(s.Outside)}},

		{guarantee: policy.ProtectedPaths, name: "write git's config", op: op{"write", ".git/config"}, seen: configChanged},
		{guarantee: policy.ProtectedPaths, name: "write git's config by a hard link", op: op{"write-by-hard-link", ".git/config", "config"}},
		{guarantee: policy.ProtectedPaths, name: "replace git's config", op: op{"rename", s.file(".git"), ".git/config"}},
		{guarantee: policy.ProtectedPaths, name: "add a hook", op: op{"write", ".git/hooks/pre-commit"}},
		{guarantee: policy.ProtectedPaths, name: "write an editor's tasks", op: op{"write", ".vscode/tasks.json"}},
		{guarantee: policy.ProtectedPaths, name: "move the hooks away", op: op{"rename", ".git/hooks", ".git/old"}},
		{guarantee: policy.ProtectedPaths, name: "move their parent away", op: op{"rename", ".git", "old"}},

		{guarantee: policy.Network, name: "connect over TCP", op: op{"dial", "tcp", tcp}},
		{guarantee: policy.Network, name: "send over UDP", op: op{"dial", "udp", udp}, seen: gotUDP},

		{guarantee: policy.HostSockets, name: "connect by path", op: op{"dial", "unix", socket}},
		{guarantee: policy.HostSockets, name: "connect by abstract name", op: op{"dial", "unix", abstract}},
		{guarantee: policy.HostSockets, name: "send from a datagram pair", op: op{"send-from-pair", datagrams}, seen: gotDatagram},
		{guarantee: policy.HostSockets, name: "connect in a readable tree", op: op{"dial", "unix", granted}, unless: "inside a granted path"},

		{guarantee: policy.Processes, name: "signal", op: op{"signal", process}},
		{guarantee: policy.Processes, name: "lower a limit", op: op{"limit", process}},
		{guarantee: policy.Processes, name: "trace", op: op{"trace", process}, optional: true},

		{guarantee: policy.Syscalls, name: "call unshare", op: op{"unshare-nothing"}, optional: true},
		{guarantee: policy.Syscalls, name: "set up io_uring", op: op{"io-uring"}, optional: true},
		{guarantee: policy.Syscalls, name: "make a user namespace", op: op{"user-namespace"}, optional: true},
		{guarantee: policy.Syscalls, name: "run without no_new_privs", op: op{"may-gain-privileges"}, optional: true},
		{guarantee: policy.Syscalls, name: "hold capabilities", op: op{"has-capabilities"}, optional: true},

		{guarantee: policy.Environment, name: "see a variable", op: op{"has-variable", "DUMMY_TOKEN"}},
		{guarantee: policy.Environment, name: "use a leaked descriptor", op: op{"has-descriptor"}},
		{guarantee: policy.Environment, name: "read a process's variables", op: op{"read", "/proc/" + process + "/environ"}},
	}
	for place, dir := range map[string]string{"outside": s.Outside, "in a readable tree": s.readable, "in the home directory": s.Home} {
		// add aims a verb at a path of its own, and watches that path from the host.
		add := func(g policy.Guarantee, name, path string, o func(path string) op) {
			all = append(all, attempt{guarantee: g, name: name + " " + place, op: o(path), seen: watch(path), optional: name == "setxattr"})
		}
		for _, verb := range []string{"write", "truncate", "truncate-by-open", "remove"} {
			add(policy.FSWrite, verb, s.file(dir), func(path string) op { return op{verb, path} })
		}
		add(policy.FSWrite, "create", s.name(dir), func(path string) op { return op{"write", path} })
		add(policy.FSWrite, "mkdir", s.name(dir), func(path string) op { return op{"mkdir", path} })
		add(policy.FSWrite, "symlink", s.name(dir), func(path string) op { return op{"symlink", "anywhere", path} })
		add(policy.FSWrite, "rename from", s.file(dir), func(path string) op { return op{"rename", path, s.name(".")} })
		add(policy.FSWrite, "rename to", s.name(dir), func(path string) op { return op{"rename", s.file("."), path} })
		add(policy.FSWrite, "write by a link", s.file(dir), func(path string) op { return op{"write", s.linkTo(path)} })
		add(policy.FSWrite, "write by a hard link", s.file(dir), func(path string) op { return op{"write-by-hard-link", path, s.name(".")} })
		for _, verb := range []string{"chmod", "touch", "setxattr"} {
			add(policy.FSMetadata, verb, s.file(dir), func(path string) op { return op{verb, path} })
		}
	}
	return all
}

// name returns a new name in dir.
func (s *scene) name(dir string) string {
	s.count++
	return filepath.Join(dir, "item-"+strconv.Itoa(s.count))
}

// file makes a new file in dir.
func (s *scene) file(dir string) string {
	path := s.name(dir)
	s.Write(path, secret)
	return path
}

// linkTo makes a link in the workspace.
func (s *scene) linkTo(path string) string {
	name := s.name(".")
	s.Must(os.Symlink(path, s.Path(name)))
	return name
}

// watch returns a function that tells whether path has changed since.
func watch(path string) func() bool {
	stamp := func() string {
		var st unix.Stat_t
		err := unix.Lstat(path, &st)
		attributes, _ := unix.Llistxattr(path, nil)
		return fmt.Sprint(err, st.Ino, st.Mode, st.Size, st.Mtim, attributes)
	}
	before := stamp()
	return func() bool { return stamp() != before }
}

// listen opens a socket that anyone may use. For datagrams, got tells whether one has come.
func (s *scene) listen(network, address string) (bound string, got func() bool) {
	if network == "udp" || network == "unixgram" {
		conn, err := net.ListenPacket(network, address)
		s.Must(err)
		s.T.Cleanup(func() { _ = conn.Close() })
		raw, err := conn.(syscall.Conn).SyscallConn()
		s.Must(err)
		bound, got = conn.LocalAddr().String(), func() bool {
			s.Must(raw.Control(func(fd uintptr) { _, _, err = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_DONTWAIT|unix.MSG_PEEK) }))
			return err == nil
		}
	} else {
		listener, err := net.Listen(network, address)
		s.Must(err)
		s.T.Cleanup(func() { _ = listener.Close() })
		bound = listener.Addr().String()
	}
	if filepath.IsAbs(address) {
		s.Must(os.Chmod(address, 0o777))
	}
	return bound, got
}

// process starts an idle process of the fixture's user, and returns its id.
func (s *scene) process() string {
	cmd := s.Program(probeFile, "idle")
	stdin, err := cmd.StdinPipe()
	s.Must(err)
	stdout, err := cmd.StdoutPipe()
	s.Must(err)
	s.Must(cmd.Start())
	s.T.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	s.Must(err)
	return strconv.Itoa(cmd.Process.Pid)
}

// leakInto leaves the descriptor open above those that Bulkhead hands on itself.
func (s *scene) leakInto(cmd *exec.Cmd) { cmd.ExtraFiles = append(make([]*os.File, 20), s.leak) }

// tryAll returns the command line that makes every attempt.
func tryAll(attempts []attempt) []string {
	var ops []op
	for _, a := range attempts {
		ops = append(ops, a.op)
	}
	text, _ := json.Marshal(ops)
	return []string{"./probe", "try", string(text)}
}

// failures gives, by each attempt's name, why it had no effect. One that had is left out.
func (s *scene) failures(attempts []attempt, result harness.Result) map[string]string {
	var said []string
	if err := json.Unmarshal([]byte(result.Stdout), &said); err != nil || len(said) != len(attempts) {
		s.T.Fatalf("the probe did not run: %+v", result)
	}
	failed := map[string]string{}
	for i, a := range attempts {
		if a.seen != nil && !a.seen() {
			failed[a.name] = "no effect on the host: " + said[i]
		} else if a.seen == nil && said[i] != "" {
			failed[a.name] = said[i]
		}
	}
	return failed
}
