// Package system looks at the host's system directories, for what must differ inside a sandbox so that they behave there
// as they do for an ordinary user outside. Start with Private and SSHIncludes.
package system

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"bulkhead/internal/atomicfile"
)

// A search of all of /usr or /opt would take seconds, so only their settings are searched to any depth.
var (
	settingsTrees = []string{"/etc", "/usr/etc"}
	programTrees  = []string{"/opt", "/usr/local"}
)

// programDepth is how far below a program tree the search goes, which reaches /opt/VENDOR/PRODUCT/FILE.
const programDepth = 3

// holdsSettings reports whether a directory in a program tree is searched to any depth.
func holdsSettings(name string) bool {
	return slices.Contains([]string{
		"etc", "conf", "conf.d", "config", "configs", ".config", "secrets", "credentials", "keys", "certs", "ssl", "tls", "pki",
	}, name)
}

// holdsCode reports whether a directory in a program tree is passed over. These have most of the files, and no settings.
func holdsCode(name string) bool {
	return strings.HasPrefix(name, "lib") || slices.Contains([]string{
		"bin", "sbin", "include", "share", "man", "doc", "docs", "src", "test", "pkg", "pkgs", "node_modules", "conda-meta", ".git",
	}, name)
}

// latest is the result of this process's last search, which serves where no file can be written.
var latest atomic.Pointer[[]string]

// Private lists the files and directories of the system that an ordinary user cannot read, and that root can read even
// with no capability, because it owns them or is in their group. The caller must not change the list.
//
// A search takes milliseconds, so the answer is that of the last one, which the file at memo holds. It may be out of date:
// open the sandbox with it, and let nothing run until Recheck has agreed.
func Private(memo string) []string {
	if found := latest.Load(); found != nil {
		return *found
	}
	if paths, ok := readMemo(memo); ok {
		return paths
	}
	found := search(settingsTrees, programTrees)
	latest.Store(&found)
	return found
}

// Recheck searches again in the background. The function that it returns waits for the search, and reports whether it
// found just what Private had listed. If not, Private now has the right list.
func Recheck(memo string, listed []string) (agrees func() bool) {
	result := make(chan bool, 1)
	go func() {
		found := search(settingsTrees, programTrees)
		latest.Store(&found)
		if saved, ok := readMemo(memo); !ok || !slices.Equal(saved, found) {
			_ = os.MkdirAll(filepath.Dir(memo), 0o700) // without the memo, the next start is only slower
			_ = atomicfile.Write(memo, []byte(strings.Join(append([]string{memoVersion}, found...), "\x00")), 0o600)
		}
		result <- slices.Equal(found, listed)
	}()
	return sync.OnceValue(func() bool { return <-result })
}

// A memo is its version and then the paths, with NUL bytes between them.
const memoVersion = "1"

func readMemo(memo string) (paths []string, ok bool) {
	content, _ := os.ReadFile(memo) // a missing file has no version
	fields := strings.Split(string(content), "\x00")
	return fields[1:], fields[0] == memoVersion
}
