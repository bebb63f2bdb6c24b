package landlock

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// eachPlace runs test in a new directory of each kind: one that the broker guards, one that Landlock grants, and two
// that are private.
func eachPlace(t *testing.T, test func(t *testing.T, dir string)) {
	places := map[string]string{"workspace": cmp.Or(os.Getenv("WORKSPACE"), t.TempDir()), "TMPDIR": os.TempDir(), "tmp": "/tmp", "shm": "/dev/shm"}
	for name, parent := range places {
		t.Run(name, func(t *testing.T) {
			dir := must(os.MkdirTemp(parent, "same-"))
			test(t, dir)
			check(os.RemoveAll(dir))
			expect(t, unix.Access(dir, unix.F_OK), unix.ENOENT)
		})
	}
}

func shell(text string, args ...string) string {
	out, _ := exec.Command("/bin/sh", append([]string{"-ec", text, "sh"}, args...)...).CombinedOutput()
	return strings.TrimSpace(string(out))
}

func TestSameEntries(t *testing.T) {
	eachPlace(t, func(t *testing.T, dir string) {
		file := write(dir+"/a/b/file", "text")
		check(os.Symlink("a/b", dir+"/link"))
		check(os.Symlink(dir+"/made", dir+"/dangling"))
		check(os.Link(file, dir+"/second"))
		check(os.Rename(dir+"/link/file", dir+"/link/../moved"))
		expect(t, read(dir+"/a/moved"), "text")
		expect(t, must(os.Readlink(dir+"/link")), "a/b")
		write(dir+"/dangling", "through")
		expect(t, read(dir+"/made"), "through")
		expect(t, len(must(os.ReadDir(dir))), 5)

		expect(t, unix.Mkdir(dir+"/a", 0o755), unix.EEXIST)
		expect(t, unix.Mkdir(dir+"/absent/a", 0o755), unix.ENOENT)
		expect(t, unix.Rmdir(dir+"/a"), unix.ENOTEMPTY)
		expect(t, unix.Rmdir(dir+"/link/"), unix.ENOTDIR)
		expect(t, unix.Unlink(dir+"/second/"), unix.ENOTDIR)
		expect(t, unix.Unlink(dir+"/a"), unix.EISDIR)
		expect(t, unix.Unlink(""), unix.ENOENT)
		expect(t, unix.Unlinkat(9999, "a", 0), unix.EBADF)
		expect(t, unix.Renameat2(unix.AT_FDCWD, dir+"/made", unix.AT_FDCWD, dir+"/second", unix.RENAME_NOREPLACE), unix.EEXIST)
		check(os.Symlink("loop", dir+"/loop"))
		for path, want := range map[string]error{"loop": unix.ELOOP, "a": unix.EISDIR, "second/x": unix.ENOTDIR, "new/": unix.EISDIR} {
			_, err := unix.Open(dir+"/"+path, unix.O_WRONLY|unix.O_CREAT, 0o644)
			expect(t, err, want)
		}
		_, err := unix.Open(dir+"/dangling", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o644)
		expect(t, err, unix.EEXIST)
	})
}

func TestSameMetadata(t *testing.T) {
	eachPlace(t, func(t *testing.T, dir string) {
		expect(t, shell(`cd "$1"; umask 027; : >file; mkdir dir; umask 0; mkfifo fifo; ln -s file link; stat -c %a file dir fifo`, dir), "640\n750\n666")
		file := must(os.Open(dir + "/file"))
		defer file.Close()
		check(file.Chmod(0o600))
		check(os.Lchown(dir+"/link", os.Getuid(), -1))
		check(os.Truncate(dir+"/link", 3))
		check(os.Chtimes(dir+"/link", time.Unix(1, 2), time.Unix(3, 4)))
		check(unix.Lutimes(dir+"/link", []unix.Timeval{{Sec: 5}, {Sec: 6}}))
		info := must(os.Stat(dir + "/link"))
		expect(t, []any{info.Mode(), info.Size(), info.ModTime().UnixNano()}, []any{os.FileMode(0o600), 3, 3_000_000_004})
		expect(t, must(os.Lstat(dir+"/link")).ModTime().Unix(), 6)
		expect(t, unix.Access(dir+"/file", unix.W_OK), nil)
		if unix.Setxattr(dir+"/file", "user.test", []byte("value"), 0) == nil { // not every tmpfs has them
			value := make([]byte, 16)
			expect(t, string(value[:must(unix.Getxattr(dir+"/link", "user.test", value))]), "value")
			check(unix.Fremovexattr(int(file.Fd()), "user.test"))
		}
	})
}

func TestSameUnnamedFiles(t *testing.T) {
	eachPlace(t, func(t *testing.T, dir string) {
		fd := must(unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR, 0o600))
		defer unix.Close(fd)
		self := "/proc/self/fd/" + strconv.Itoa(fd)
		check(os.WriteFile(self, []byte("text"), 0))
		check(unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, dir+"/named", unix.AT_SYMLINK_FOLLOW))
		expect(t, read(dir+"/named"), "text")
		expect(t, must(unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0))&unix.O_NONBLOCK, 0)
		expect(t, must(unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)), 0)
	})
}

func TestSameFIFOs(t *testing.T) {
	eachPlace(t, func(t *testing.T, dir string) {
		expect(t, shell(`cd "$1"; mkfifo pipe
			echo writer first >pipe & sleep 0.02; cat pipe
			cat pipe & sleep 0.02; echo reader first >pipe; wait
			timeout 0.05 sh -c 'trap "exit 7" TERM; echo >pipe' 2>/dev/null || echo interrupted`, dir), "writer first\nreader first\ninterrupted")
	})
}

func TestSameProgramsAndDirectories(t *testing.T) {
	eachPlace(t, func(t *testing.T, dir string) {
		var fs unix.Statfs_t
		if check(unix.Statfs(dir, &fs)); fs.Flags&unix.ST_NOEXEC != 0 {
			return
		}
		expect(t, shell(`cp /bin/sh "$1/sh"
			printf '#!%s -e\necho "$0" $#\n' "$1/sh" >"$1/script"; chmod +x "$1/script"
			"$1/script" $(seq 300)
			cd "$1"; /bin/pwd; ./script; "$1/sh" -c 'readlink /proc/$$/exe'; ls ../"$(basename "$1")"/sh >/dev/null`, dir),
			strings.Join([]string{dir + "/script 300", dir, "./script 0", dir + "/sh"}, "\n"))

		// Go starts a program by vfork, on a goroutine's small stack, right after the file was written.
		for range 20 {
			check(os.WriteFile(dir+"/true", []byte(read("/bin/true")), 0o755))
			cmd := exec.Command(dir + "/true")
			cmd.Dir = dir
			expect(t, cmd.Run(), nil)
		}
	})
}

func TestSameDeepPaths(t *testing.T) {
	eachPlace(t, func(_ *testing.T, dir string) {
		root := must(os.OpenRoot(dir))
		defer root.Close()
		deep := strings.Repeat(strings.Repeat("x", 200)+"/", 25)
		check(root.MkdirAll(deep, 0o755))
		check(root.WriteFile(deep+"file", nil, 0o644))
	})
}

func TestSameTerminals(t *testing.T) {
	cmd := exec.Command("/bin/sh", "-c", `test -t 0 && echo one >/dev/tty && echo two >"$(tty)" && echo three >/dev/stderr`)
	master := must(pty.Start(cmd))
	defer master.Close()
	shown, _ := io.ReadAll(master)
	expect(t, cmd.Wait(), nil)
	expect(t, strings.Fields(string(shown)), "[one two three]")

	// A session with no terminal gets the first that it opens.
	other, slave, err := pty.Open()
	check(err)
	defer other.Close()
	defer slave.Close()
	cmd = exec.Command("/bin/sh", "-c", `exec <"$0"; : </dev/tty`, slave.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	expect(t, cmd.Run(), nil)

	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, other.Fd(), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY)
	expect(t, errno, unix.Errno(0))
	check(unix.Close(int(peer)))
}

func TestSameSharedMemory(t *testing.T) {
	key := 0x62680000 + os.Getpid()&0xffff
	id := must(unix.SysvShmGet(key, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o600))
	_, err := unix.SysvShmGet(key, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o600)
	expect(t, err, unix.EEXIST)
	one := must(unix.SysvShmAttach(id, 0, 0))
	other := must(unix.SysvShmAttach(must(unix.SysvShmGet(key, 0, 0)), 0, 0))
	one[0] = 7
	expect(t, other[0], 7)

	must(unix.SysvShmCtl(id, unix.IPC_RMID, nil))
	_, err = unix.SysvShmGet(key, 0, 0)
	expect(t, err, unix.ENOENT)
	var segment unix.SysvShmDesc
	must(unix.SysvShmCtl(id, unix.IPC_STAT, &segment))
	expect(t, segment.Nattch, 2)
	check(unix.SysvShmDetach(one))
	check(unix.SysvShmDetach(other))
	_, err = unix.SysvShmAttach(id, 0, 0)
	expect(t, err, unix.EINVAL)
}

func TestSameSignals(t *testing.T) {
	cmd := exec.Command("/bin/sleep", "60")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(cmd.Start())
	check(unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil))
	check(unix.Kill(-cmd.Process.Pid, unix.SIGCONT))
	check(cmd.Process.Signal(unix.SIGTERM))
	expect(t, cmd.Wait(), "signal: terminated")
	expect(t, unix.Kill(cmd.Process.Pid, 0), unix.ESRCH)
}

func TestSameRootListing(t *testing.T) {
	names := must(os.ReadDir("/"))
	expect(t, slices.ContainsFunc(names, func(entry os.DirEntry) bool { return entry.Name() == "usr" }), true)
}
