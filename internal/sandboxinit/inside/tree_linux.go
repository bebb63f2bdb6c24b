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

// seesOwnProcesses is false in an init that failed to mount its own /proc. It sees the host's, where its number means
// another process.
func seesOwnProcesses() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
}

// descendants lists the processes below root, parents first.
func descendants(root int) (found []procInfo) {
	if !seesOwnProcesses() {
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

// markedTree is the processes that bear a job's mark or are in its session, and their descendants.
type markedTree struct {
	id         uint32
	session    int // 0 once the first process has been reaped, since its number may then go to a stranger
	onTerminal bool
}

func (*standalone) leftBehind(id uint32) tree { return markedTree{id: id} }

func (t markedTree) members() (found []procInfo) {
	ours := map[int]bool{}
	for _, info := range descendants(os.Getpid()) {
		inSession := t.session != 0 && info.session == t.session
		if ours[info.parent] || inSession || hasMark(info.pid, t.id) {
			ours[info.pid] = true
			found = append(found, info)
		}
	}
	return found
}

func hasMark(pid int, id uint32) bool {
	var limit unix.Rlimit
	return unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit) == nil && limit.Cur == markOf(id)
}

func (t markedTree) terminate() {
	for _, info := range t.members() {
		askToEnd(info.pid, t.onTerminal)
	}
}

func (t markedTree) empty() bool { return len(t.members()) == 0 }

func (t markedTree) kill() error { return killAll(t.members) }

// killAll goes on until the list stays empty, since processes fork while it works, and one that is being re-parented
// can slip between two reads of /proc.
func killAll(list func() []procInfo) error {
	gone := poll(5*time.Second, func() bool {
		found := list()
		for _, info := range found {
			_ = unix.Kill(info.pid, unix.SIGKILL)
		}
		return len(found) == 0 && len(list()) == 0
	})
	if !gone {
		return errors.New("some processes did not end after SIGKILL")
	}
	return nil
}
