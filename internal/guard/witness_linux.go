package guard

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"bulkhead/internal/guard/held"
)

// witness tells whether the host replaced a protected file with no one else touching it, while a command was running.
//
// Only the host can rename over a mount, so the first rename is the host's. Fanotify does not tell an unprivileged listener
// which process caused an event, but it merges the events of one process on one name, and never those of two. So an
// undisturbed `git config` leaves exactly two records: one for its temporary file, and one for the name that this replaced.
//
// A nil witness, and one on a kernel or filesystem that lacks this, has seen nothing.
type witness struct {
	fd      int
	records []record
}

type record struct {
	name string
	mask uint64
}

func newWitness() *witness {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK|unix.FAN_REPORT_DFID_NAME, unix.O_RDONLY)
	if err != nil {
		fd = -1
	}
	return &witness{fd: fd}
}

func (w *witness) watch(dir string) {
	const mask = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_MOVE | unix.FAN_MODIFY | unix.FAN_CLOSE_WRITE | unix.FAN_ATTRIB |
		unix.FAN_EVENT_ON_CHILD
	if w != nil {
		_ = unix.FanotifyMark(w.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_ONLYDIR, mask, unix.AT_FDCWD, dir)
	}
}

func (w *witness) close() {
	if w != nil {
		_ = unix.Close(w.fd)
	}
}

// begin starts a look, which is about what has happened since the last one began.
func (w *witness) begin() {
	if w != nil {
		w.records = w.records[:0]
		w.read()
	}
}

func (w *witness) read() {
	const most = 256 // a command can make events as fast as we read them
	var buffer [4096]byte
	for range most {
		n, _ := unix.Read(w.fd, buffer[:])
		if n <= 0 {
			return
		}
		w.records = append(w.records, parseRecords(buffer[:n], os.Getpid())...)
	}
	w.records = append(w.records, record{mask: unix.FAN_Q_OVERFLOW})
}

// parseRecords leaves out the events that the process ours caused.
func parseRecords(data []byte, ours int) (records []record) {
	// After the metadata come an info header, a filesystem's id, and a file handle with its length first. Then the name.
	const metadata, beforeHandle, handleHeader = 24, 12, 8
	for len(data) >= metadata {
		length := int(binary.NativeEndian.Uint32(data))
		if length < metadata || length > len(data) {
			break
		}
		event := data[:length]
		data = data[length:]
		r := record{mask: binary.NativeEndian.Uint64(event[8:])}
		if info := event[metadata:]; len(info) >= beforeHandle+handleHeader {
			nameAt := beforeHandle + handleHeader + int(binary.NativeEndian.Uint32(info[beforeHandle:]))
			name, _, _ := bytes.Cut(info[min(nameAt, len(info)):], []byte{0})
			r.name = string(name)
		}
		if int(binary.NativeEndian.Uint32(event[20:])) != ours || r.mask&unix.FAN_Q_OVERFLOW != 0 {
			records = append(records, r)
		}
	}
	return records
}

// undisturbedRename returns the temporary file that one process alone made, wrote and renamed to name, or "".
func undisturbedRename(records []record, name string) string {
	having := func(test func(record) bool) []record {
		return slices.DeleteFunc(slices.Clone(records), func(r record) bool { return !test(r) })
	}
	target := having(func(r record) bool { return r.name == name || r.mask&unix.FAN_Q_OVERFLOW != 0 })
	moved := having(func(r record) bool { return r.mask&unix.FAN_MOVED_FROM != 0 })
	if len(target) != 1 || target[0].mask != unix.FAN_MOVED_TO || len(moved) != 1 || moved[0].mask&unix.FAN_CREATE == 0 {
		return ""
	}
	if len(having(func(r record) bool { return r.name == moved[0].name })) != 1 {
		return ""
	}
	return moved[0].name
}

// hostReplaced reports whether the file in a gap is wholly the host's work. The sandbox is paused.
func (g *Guard) hostReplaced(lapse gap, now held.File) bool {
	old := g.covers.files[lapse.Path]
	if g.witness == nil || old == nil || !old.sealed || !now.Mode.IsRegular() || now.Stamp.Links != 1 || !g.survey.watched {
		return false
	}
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, lapse.Real, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st) != nil || st.Mask&unix.STATX_BTIME == 0 {
		return false
	}
	if openForWriting(lapse.Real) {
		return false
	}
	g.witness.read()
	temporary := undisturbedRename(g.witness.records, filepath.Base(lapse.Real))
	// A write through a second link shows under that link's name, so nothing else may have changed since the file was made.
	born := st.Btime.Sec*1e9 + int64(st.Btime.Nsec)
	return temporary != "" && !slices.ContainsFunc(g.survey.touched, func(path string) bool {
		if path == lapse.Real || path == filepath.Join(filepath.Dir(lapse.Real), temporary) {
			return false
		}
		for held.StampAt(path) == (held.Stamp{}) {
			path = filepath.Dir(path)
		}
		return held.StampAt(path).Changed >= born
	})
}

// openForWriting asks for a lease, which the kernel gives only on a file that no one has open or mapped for writing.
func openForWriting(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	// If a writer comes while the lease lasts, the kernel signals us. SIGURG is one that Go takes in its stride.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGURG))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return err != nil
}
