package undo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/platform"
)

const (
	// youngest is how long a step stays however full the store is. Otherwise a command could push out the checkpoint that
	// undoes it, by writing enough.
	youngest = time.Hour
	// allStores is the bound on the stores of all workspaces together, as a multiple of the bound on one.
	allStores = 4
	// mostLeftFree is how much of the disk a store leaves to others. On a small disk it leaves a twentieth.
	mostLeftFree = 1 << 30
)

// makeRoom drops old history if that is due, and returns how many more bytes the store may take.
func (s *Store) makeRoom(found *scan) (room int64, err error) {
	limits, oldest := s.options.Limits, time.UnixMicro(s.index.oldest)
	// Pruning reads all of history, so it waits until there is a fair amount to drop.
	if s.index.oldest != 0 && time.Since(oldest) > limits.MaxAge+limits.MaxAge/14 {
		if err := s.prune(found, time.Now().Add(-limits.MaxAge)); err != nil {
			return 0, err
		}
		sweep(s.options.Dir, limits, s.dir)
	}
	wanted := found.wantedBytes()
	if wanted == 0 {
		return 0, nil
	}
	for {
		room, err = s.room()
		age := time.Since(time.UnixMicro(s.index.oldest))
		if err != nil || room >= wanted || s.index.oldest == 0 || age <= youngest {
			return room, err
		}
		before := s.index.oldest
		if err := s.prune(found, time.Now().Add(-max(age/2, youngest))); err != nil || s.index.oldest == before {
			return room, err
		}
	}
}

func (s *Store) room() (int64, error) {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(s.content.file.Fd()), &disk); err != nil {
		return 0, err
	}
	used := s.indexSize + s.index.historyEnd - s.index.historyStart
	if info, err := s.content.file.Stat(); err == nil {
		used += platform.DiskUse(info)
	}
	room := s.options.Limits.MaxBytes - used
	if disk.Blocks > 0 { // some filesystems state no size
		room = min(room, int64(disk.Bavail)*disk.Bsize-min(mostLeftFree, int64(disk.Blocks)*disk.Bsize/20))
	}
	return room, nil
}

// prune drops the steps from before a time, and gives back the disk that only they needed. A scan is under way, so the index
// in memory is ahead of the disk, and the versions that the scan has replaced are needed too.
func (s *Store) prune(found *scan, before time.Time) error {
	type extent struct{ from, to int64 }
	var needed []extent
	need := func(e *entry) {
		if e.stored() && e.size > 0 {
			needed = append(needed, extent{e.offset, e.offset + e.size})
		}
	}
	x := &s.index
	x.root.each(".", func(_ string, n *node) { need(&n.entry) })
	for i := range found.edits {
		need(&found.edits[i].old)
	}
	start, oldest := x.historyEnd, int64(0)
	var failed error
	s.eachFrame(x.historyEnd, func(kind byte, frame step) {
		switch {
		case kind != stepFrame:
			return
		case frame.number < before.UnixMicro() && oldest == 0:
			x.forgotten = frame.number
			return
		case oldest == 0:
			start, oldest = frame.offset, frame.number
		}
		list, err := s.readStep(frame)
		if !errors.Is(err, errDamaged) { // a damaged step cannot be undone, and so needs nothing
			failed = cmp.Or(failed, err)
		}
		for i := range list {
			need(&list[i].old)
			need(&list[i].new)
		}
	})
	x.historyStart, x.oldest = start, oldest
	// The ledger must be on the disk before anything that it used to point to goes.
	if err := cmp.Or(failed, s.appendIndex(nil), s.sync()); err != nil {
		return err
	}
	slices.SortFunc(needed, func(a, b extent) int { return cmp.Compare(a.from, b.from) })
	failed = punch(s.history, 0, start)
	var free int64
	for _, e := range append(needed, extent{x.contentEnd, x.contentEnd}) {
		failed = cmp.Or(failed, punch(s.content.file, free, e.from))
		free = max(free, e.to)
	}
	if errors.Is(failed, unix.EOPNOTSUPP) {
		return nil // the store then stops growing at its bound, and says what it lacks
	}
	return failed
}

// Stores describes the stores in dir, the least recently used first.
func Stores(dir string) (stores []Kept) {
	entries, _ := os.ReadDir(dir) // there is none before the first checkpoint
	for _, entry := range entries {
		store := Kept{Dir: filepath.Join(dir, entry.Name())}
		_, store.Workspace = readFormat(store.Dir)
		for _, name := range []string{".", "running", "index"} {
			if info, err := os.Stat(filepath.Join(store.Dir, name)); err == nil && info.ModTime().After(store.LastUsed) {
				store.LastUsed = info.ModTime()
			}
		}
		store.InUse = slices.ContainsFunc(readSlots(store.Dir, nil), func(s slot) bool { return s.alive })
		stores = append(stores, store)
	}
	slices.SortFunc(stores, func(a, b Kept) int { return a.LastUsed.Compare(b.LastUsed) })
	return stores
}

// Remove deletes one workspace's store, unless a process has it open.
func Remove(dir string) error {
	if format, err := os.Open(filepath.Join(dir, "format")); err == nil {
		defer format.Close()
		if platform.Lock(format, platform.Exclusive) != nil || slices.ContainsFunc(readSlots(dir, nil), func(s slot) bool { return s.alive }) {
			return fmt.Errorf("the checkpoints in %s are in use; end the server or command that has them open", dir)
		}
	}
	// The index goes first: without it the rest counts for nothing. The lock's file goes last.
	for _, name := range []string{"index", "history", "content", "running"} {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}

// sweep removes the stores of other workspaces that have not been used for too long, and the least recently used while all
// together take too much.
func sweep(dir string, limits Limits, own string) {
	var total int64
	for _, store := range slices.Backward(Stores(dir)) {
		if info, err := os.Stat(filepath.Join(store.Dir, "content")); err == nil {
			total += platform.DiskUse(info)
		}
		idle := time.Since(store.LastUsed)
		if store.Dir != own && (idle > limits.MaxAge || idle > youngest && total > (allStores-1)*limits.MaxBytes) {
			_ = Remove(store.Dir) // one that is in use stays
		}
	}
}
