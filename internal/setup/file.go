package setup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// maxFile allows for Claude Code, which keeps history in its configuration.
const maxFile = 64 << 20

// file is one of a client's files. The document of one that is not parsed has only a text.
type file struct {
	*document
	path   string
	exists bool
	old    string
	// unwanted means that it is to be deleted.
	unwanted bool
}

func readFile(path string) (*file, error) {
	f := &file{path: path}
	var data []byte
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	case err == nil && (!info.Mode().IsRegular() || info.Size() > maxFile):
		err = errors.New("it is not a regular file of at most 64 MiB")
	case err == nil:
		f.exists = true
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, f.failure(err)
	}
	f.old = string(data)
	f.document = &document{text: f.old}
	return f, nil
}

func (f *file) parse(toml bool) (err error) {
	if f.document, err = parse(f.old, toml); err != nil {
		return f.failure(err)
	}
	return nil
}

func (f *file) failure(err error) error { return fmt.Errorf("%s cannot be edited: %w", f.path, err) }

func (f *file) changed() bool { return f.String() != f.old }

func (f *file) checkWritable() error {
	if !f.changed() {
		return nil
	}
	if !f.exists {
		return os.MkdirAll(filepath.Dir(f.path), 0o700)
	}
	opened, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return opened.Close()
}

// Outcome is what became of a file that has changed.
type Outcome struct {
	Path    string
	Backup  string // empty if there was nothing to lose
	Deleted bool
}

func writeAll(files []*file) (outcomes []Outcome, err error) {
	for _, f := range files {
		if !f.changed() {
			continue
		}
		outcome, err := f.write()
		if err != nil {
			return outcomes, f.failure(err)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, nil
}

func (f *file) write() (Outcome, error) {
	outcome := Outcome{Path: f.path, Deleted: f.unwanted}
	if f.unwanted {
		return outcome, os.Remove(f.path)
	}
	// Writing in place keeps the file's mode, owner and links, which a rename would not. The backup stands in for atomicity.
	opened, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return outcome, err
	}
	defer opened.Close()
	if f.old != "" {
		if outcome.Backup, err = backUp(f.path, []byte(f.old)); err != nil {
			return outcome, fmt.Errorf("no backup can be made: %w", err)
		}
	}
	if err := overwrite(opened, []byte(f.String())); err != nil {
		return outcome, errors.Join(err, overwrite(opened, []byte(f.old)))
	}
	return outcome, nil
}

// overwrite never leaves the file empty, which a running client could take for a fresh start.
func overwrite(f *os.File, data []byte) error {
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return errors.Join(f.Truncate(int64(len(data))), f.Sync())
}

// backUp makes a copy that only its owner can read, and replaces no earlier one.
func backUp(path string, data []byte) (string, error) {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+time.Now().Format(".20060102-150405")+"-*.bak")
	if err != nil {
		return "", err
	}
	if err := errors.Join(overwrite(f, data), f.Close()); err != nil {
		return "", errors.Join(err, os.Remove(f.Name()))
	}
	return f.Name(), nil
}
