package audit

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"

	"bulkhead/internal/platform"
)

// This file keeps a Log writing to its path when someone deletes or moves the directory that was there.

// directory is the open directory of a log.
type directory struct {
	root *os.Root
	lock *os.File
	info fs.FileInfo
}

// openDirectory creates path if need be.
func openDirectory(path string) (directory, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return directory{}, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return directory{}, err
	}
	info, err := root.Stat(".")
	if err != nil {
		root.Close()
		return directory{}, err
	}
	lock, err := platform.OpenDirLock(path)
	if err != nil {
		root.Close()
		return directory{}, err
	}
	return directory{root: root, lock: lock, info: info}, nil
}

func (d directory) close() error { return errors.Join(d.lock.Close(), d.root.Close()) }

// followPath makes l.dir the directory that is at l.path now. A record in any other would be lost to `audit verify`.
func (l *Log) followPath() error {
	if info, err := os.Stat(l.path); err == nil && os.SameFile(info, l.dir.info) {
		return nil
	}
	dir, err := openDirectory(l.path)
	if err != nil {
		return err
	}
	l.closeCurrent()
	_ = l.dir.close() // nothing is buffered
	l.dir = dir
	return nil
}

// followKey makes l.key the key of the log in the directory, which gets one if it is empty. It is called under the lock.
func (l *Log) followKey() error {
	key, err := readKey(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createKeyLocked(l.path); err != nil {
			return err
		}
		key, err = readKey(l.path)
	}
	if err != nil {
		return err
	}
	l.key = key
	return nil
}

// checkpoint is the log as a process last knew it.
type checkpoint struct {
	key  ed25519.PublicKey // nil if the process has seen no log yet
	last frame             // zero if it has written nothing there
}

// lostIn reports whether a log that has this key, and ends at last, is not the one of the checkpoint or has lost it.
func (c checkpoint) lostIn(key ed25519.PrivateKey, last frame) bool {
	return c.key != nil && (!c.key.Equal(key.Public()) || last.seq < c.last.seq)
}

// notice is the record that tells of the loss. It holds what is needed to recognise the earlier log, if that turns up.
func (c checkpoint) notice(next *Record) Record {
	details := map[string]any{"log_replaced": true, "previous_public_key": base64.StdEncoding.EncodeToString(c.key)}
	if c.last.seq > 0 {
		details["previous_seq"] = c.last.seq
		details["previous_hash"] = hex.EncodeToString(c.last.hash[:])
	}
	return Record{
		Kind: KindConfig, Session: next.Session, User: next.User, Workspace: next.Workspace, Details: details,
		Reason: "the audit log was deleted or moved while this session ran, so its records go on in a new log",
	}
}
