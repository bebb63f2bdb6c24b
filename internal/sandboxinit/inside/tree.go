package inside

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// A job's processes are told from other jobs' by a mark that fork and exec pass on, and that setsid, a double fork and
// `env -i` all leave alone: the soft RLIMIT_RSS, which Linux has long ignored. A process that sheds the mark on purpose
// still ends with the sandbox.
var unmarked = sync.OnceValue(func() (limit unix.Rlimit) {
	_ = unix.Getrlimit(unix.RLIMIT_RSS, &limit)
	return limit
})

func markOf(id uint32) uint64 { return min(unmarked().Max, 1<<50) - uint64(id) }

// markChildren marks what is forked until the returned function is called.
func markChildren(id uint32) (unmark func()) {
	original := unmarked()
	_ = unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: markOf(id), Max: original.Max}) // session and parentage remain
	return func() { _ = unix.Setrlimit(unix.RLIMIT_RSS, &original) }
}

// procInfo is part of /proc/PID/stat.
type procInfo struct {
	pid, parent, group, session int
	state                       byte
	name                        string
}

func procPath(pid int, rest string) string { return "/proc/" + strconv.Itoa(pid) + "/" + rest }

func readProc(pid int) (procInfo, bool) {
	stat, _ := os.ReadFile(procPath(pid, "stat"))
	return parseStat(pid, stat)
}

func parseStat(pid int, stat []byte) (procInfo, bool) {
	open, closed := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')') // the name may hold either
	fields := strings.Fields(string(stat[closed+1:]))
	if open < 0 || closed < open || len(fields) < 4 {
		return procInfo{}, false
	}
	info := procInfo{pid: pid, name: string(stat[open+1 : closed]), state: fields[0][0]}
	info.parent, _ = strconv.Atoi(fields[1])
	info.group, _ = strconv.Atoi(fields[2])
	info.session, _ = strconv.Atoi(fields[3])
	return info, true
}

// numbered lists the entries of a directory that are numbers.
func numbered(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

var hasChildrenFile = sync.OnceValue(func() bool { return unix.Access("/proc/thread-self/children", unix.F_OK) == nil })

// childLister returns a function that lists a process's children, reading the whole table only on a kernel that has no
// list of them.
func childLister() func(pid int) []int {
	if hasChildrenFile() {
		return func(pid int) (children []int) {
			for _, thread := range numbered(procPath(pid, "task")) {
				list, _ := os.ReadFile(procPath(pid, "task/"+strconv.Itoa(thread)+"/children"))
				for field := range strings.FieldsSeq(string(list)) {
					child, _ := strconv.Atoi(field)
					children = append(children, child)
				}
			}
			return children
		}
	}
	table := map[int][]int{}
	for _, pid := range numbered("/proc") {
		if info, ok := readProc(pid); ok {
			table[info.parent] = append(table[info.parent], pid)
		}
	}
	return func(pid int) []int { return table[pid] }
}

// descendants lists the processes below root, parents first.
func descendants(root int) (found []procInfo) {
	// An init that failed to mount its own /proc sees the host's, where its number means another process.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	children := childLister()
	for queue := children(root); len(queue) > 0; queue = queue[1:] {
		if info, ok := readProc(queue[0]); ok {
			found = append(found, info)
			queue = append(queue, children(info.pid)...)
		}
	}
	return found
}

// members lists the processes of a job. session is 0 once its first process has been reaped, since the number is free.
func members(id uint32, session int) (found []procInfo) {
	ours := map[int]bool{}
	for _, info := range descendants(os.Getpid()) {
		var limit unix.Rlimit
		if ours[info.parent] || (session != 0 && info.session == session) ||
			(unix.Prlimit(info.pid, unix.RLIMIT_RSS, nil, &limit) == nil && limit.Cur == markOf(id)) {
			ours[info.pid] = true
			found = append(found, info)
		}
	}
	return found
}

func (s *server) stop(request wire.StopTree) error {
	session, hangUp := 0, false
	if p, err := s.process(request.Process); err == nil {
		p.stopping.RLock()
		defer p.stopping.RUnlock()
		s.mu.Lock()
		if s.byPID[p.pid] == p {
			session, hangUp = p.pid, p.terminal.master != nil
		}
		s.mu.Unlock()
	}
	list := func() []procInfo { return members(request.Process, session) }
	if request.Grace > 0 {
		for _, info := range list() {
			_ = unix.Kill(info.pid, unix.SIGTERM)
			if hangUp { // an interactive shell ignores SIGTERM
				_ = unix.Kill(info.pid, unix.SIGHUP)
			}
			_ = unix.Kill(info.pid, unix.SIGCONT)
		}
		poll(request.Grace, func() bool { return len(list()) == 0 })
	}
	return killAll(list)
}

// killAll goes on until the list stays empty, since processes fork while it works, and one that is being re-parented
// can slip between two reads of /proc.
func killAll(list func() []procInfo) error {
	if poll(5*time.Second, func() bool {
		found := list()
		for _, info := range found {
			_ = unix.Kill(info.pid, unix.SIGKILL)
		}
		return len(found) == 0 && len(list()) == 0
	}) {
		return nil
	}
	return errors.New("some processes did not end after SIGKILL")
}

// poll reports whether done became true in time.
func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 200 * time.Microsecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
