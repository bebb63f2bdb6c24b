package inside

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// Namespaces identifies those of the calling thread.
func Namespaces() map[string]string {
	found := map[string]string{}
	for _, name := range []string{"mnt", "net", "pid"} {
		found[name], _ = os.Readlink("/proc/thread-self/ns/" + name) // unknown counts as the host's
	}
	return found
}

// readState asks the kernel about the calling thread.
func readState(e *wire.Evidence) error {
	e.PID, e.Namespaces = os.Getpid(), Namespaces()
	var caps [2]unix.CapUserData
	capErr := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	noNewPrivs, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	e.Capabilities, e.NoNewPrivs = caps != [2]unix.CapUserData{}, noNewPrivs == 1
	// Unsharing nothing is harmless, and succeeds unless the allow-list is in force.
	if unix.Unshare(0) == nil {
		e.Filters = nil
	}
	return errors.Join(capErr, err)
}

// inspectMounts compares what is mounted with the plan. A file other than the one planned is an error, since it may be
// one that was never granted.
func inspectMounts(c wire.Config) (fault, owned string, err error) {
	for _, m := range append(mounts.Plan{{Kind: mounts.Tmpfs, Target: "/"}}, c.Plan...).Visible() {
		if m.Kind == mounts.Link || m.Kind == mounts.Proc {
			continue
		}
		var st unix.Stat_t
		if err := unix.Lstat(m.Target, &st); err != nil {
			if errors.Is(err, os.ErrPermission) {
				continue // then commands cannot reach it either
			}
			return "", "", failure(wire.Changed, "%s changed while the sandbox was opening: %v", m.Target, err)
		}
		same := mounts.IDOf(&st) == m.ID
		switch {
		case m.Kind == mounts.Hide && same:
			fault = m.Target + " is not hidden"
		case m.Kind != mounts.Hide && m.ID != (mounts.FileID{}) && !same:
			return "", "", failure(wire.Changed, "%s changed while the sandbox was opening", m.Target)
		case !m.Writable && writableMount(m.Target):
			fault = m.Target + " is not read-only"
		}
	}
	for _, path := range append(mounts.Devices(), "/proc") {
		if c.Root && writableMount(path) {
			owned = path
		}
	}
	return fault, owned, nil
}

func writableMount(path string) bool {
	const flagsValid = 0x20 // Linux sets it; gVisor reports no flags
	var st unix.Statfs_t
	if unix.Statfs(path, &st) != nil || st.Flags&unix.ST_RDONLY != 0 {
		return false
	} else if st.Flags&flagsValid != 0 {
		return true
	}
	table, _ := os.ReadFile("/proc/self/mountinfo")
	return !listedReadOnly(string(table), path)
}

// listedReadOnly reports whether a mountinfo table has mounts at path, and all of them are read-only.
func listedReadOnly(table, path string) (readOnly bool) {
	escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(path)
	for line := range strings.Lines(table) {
		if fields := strings.Split(line, " "); len(fields) > 5 && fields[4] == escaped {
			if readOnly = strings.HasPrefix(fields[5]+",", "ro,"); !readOnly {
				break
			}
		}
	}
	return readOnly
}
