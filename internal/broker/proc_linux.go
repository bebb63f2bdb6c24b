package broker

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Anyone may read a process's arguments in /proc, and people put passwords there. Landlock cannot tell one process's
// directory from another's, so it lets commands read no file in /proc, and the broker opens those for them.

// mayBeInProc reports whether a path is worth resolving for that. A wrong "no" is safe, since Landlock then refuses.
func (c *call) mayBeInProc(t target, text string) bool {
	if strings.Contains(text, "proc/") {
		return true
	}
	if filepath.Ext(text) != "" { // /proc's own names have none, and this spares most of a build's files two calls
		return false
	}
	path := text
	if !strings.HasPrefix(text, "/") {
		start, _ := readLinkAt(unix.AT_FDCWD, c.startPath(t.dir))
		path = start + "/" + text
	}
	link, _ := readLinkAt(unix.AT_FDCWD, path) // as /etc/mtab is one
	return strings.Contains(path, "/proc/") || strings.Contains(link, "/proc/")
}

// openInProc refuses a host process's arguments. The kernel refuses its memory and its variables, since the broker has a
// Landlock domain of its own.
func (b *broker) openInProc(c *call, p place, flags openFlags) reply {
	process, inProcess := processOf(p.path)
	isArguments := strings.HasPrefix(filepath.Base(p.path), "cmdline") // the kernel may add " (deleted)"
	if inProcess && isArguments && process != b.init && !b.isCommand(process) {
		return outcome(unix.EACCES)
	}
	return b.openFor(c, p, flags, 0)
}
