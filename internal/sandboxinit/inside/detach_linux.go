package inside

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// Detached returns what a bind or an overlay of the plan shows, as a mount that is attached nowhere. It is for a backend
// whose launcher takes sources by name and would follow a link: this follows none, and checks that it has the planned file.
func Detached(m mounts.Mount) (tree int, err error) {
	if m.Kind == mounts.Overlay {
		return newOverlay(m)
	}
	tree, err = cloneAt(m.Source, attributes(m))
	var st unix.Stat_t
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ELOOP) ||
		(err == nil && m.ID != (mounts.FileID{}) && (unix.Fstat(tree, &st) != nil || mounts.IDOf(&st) != m.ID)) {
		return -1, failure(wire.Changed, "%s changed while the sandbox was opening", m.Source)
	}
	return tree, err
}
