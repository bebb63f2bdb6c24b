package broker

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"bulkhead/internal/mounts"
)

// This file is the server's side: Check, NewScratch, NewConfig and Start, in that order.

// Check returns why no broker can work on this host, if that is known before one is tried.
func Check(landlockABI int) error {
	if landlockABI < abiRefer {
		return errors.New("it needs Linux 5.19 or later")
	}
	if scope, _ := strconv.Atoi(string(bytes.TrimSpace(readProc("/proc/sys/kernel/yama/ptrace_scope")))); scope > 1 {
		return fmt.Errorf("kernel.yama.ptrace_scope is %d, so no process may read another's memory", scope)
	}
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc is not that of this process namespace")
	}
	return nil
}

// NewScratch makes the directories for a sandbox's temporary files, under parent.
func NewScratch(parent string) (s Scratch, err error) {
	if s.Disk, err = os.MkdirTemp(mounts.RealPath(parent), "bulkhead-"); err != nil {
		return s, fmt.Errorf("make a temporary directory (set TMPDIR to a writable one): %w", err)
	}
	if s.Memory, err = os.MkdirTemp(mounts.RealPath("/dev/shm"), "bulkhead-"); err != nil {
		s.Memory = s.Disk
	}
	err = errors.Join(os.Mkdir(s.TempDir(), 0o700), os.Mkdir(s.empty(), 0o500))
	for _, dir := range []string{s.tmp(), s.shm()} {
		// Programs check the mode. The directory above keeps other users out.
		err = errors.Join(err, os.Mkdir(dir, 0o700), os.Chmod(dir, 0o777|fs.ModeSticky))
	}
	if err != nil {
		s.Remove()
	}
	return s, err
}

// Remove deletes the directories and all that is in them.
func (s Scratch) Remove() {
	for _, dir := range []string{s.Disk, s.Memory} {
		if os.RemoveAll(dir) == nil {
			continue
		}
		// A command has left a directory that is not writable, as Go's module cache is.
		root, err := os.OpenRoot(dir)
		if err != nil {
			continue
		}
		_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700)
			}
			return nil
		})
		_ = root.Close()
		_ = os.RemoveAll(dir) // what is still left is for the host's own cleaning of /tmp
	}
}

// Args returns the command line that runs this binary as a broker, which then starts the init.
func (s Scratch) Args() []string { return []string{"bulkhead", brokerArg, s.Disk, s.Memory} }

// Start calls start, which must start the broker, on a thread that can write only what the plan lets commands write.
// The broker inherits that, so a fault in it gives away nothing beyond the grants. It also comes to share a Landlock
// domain with the sandbox, which keeps it from every other process's memory.
func Start(config Config, plan mounts.Plan, landlockABI int, start func() error) error {
	const onFile = ll.AccessFSWriteFile | ll.AccessFSTruncate
	writes := uint64(ll.AccessFSTruncate<<1-1) &^ (ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir)
	if landlockABI < abiTruncate {
		writes &^= ll.AccessFSTruncate
	}
	var grants []grant
	defer func() {
		for _, g := range grants {
			_ = unix.Close(g.fd)
		}
	}()
	// The init checks that each path is still the file that was planned.
	allow := func(path string, rights uint64) {
		fd, err := mounts.OpenExact(path)
		if err != nil {
			return
		}
		if st, _ := (place{dir: fd}).stat(); st.Mode&unix.S_IFMT != unix.S_IFDIR {
			rights &= onFile
		}
		grants = append(grants, grant{fd: fd, rights: rights & writes})
	}
	for _, tree := range binds(plan) {
		if tree.Writable {
			allow(tree.Source, writes)
		}
	}
	for _, dir := range []string{config.Scratch.Disk, config.Scratch.Memory} {
		allow(dir, writes)
		allow(filepath.Dir(dir), ll.AccessFSRemoveDir)
	}
	for _, device := range append(mounts.Devices(), "/dev/ptmx", "/dev/pts") {
		allow(device, onFile)
	}
	if !copiesDirectly() {
		allow("/proc", ll.AccessFSWriteFile)
	}
	return onConfinedThread(writes, grants, start)
}
