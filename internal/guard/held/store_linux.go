package held

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
	"bulkhead/internal/workspace"
)

const formatVersion = 1

// A command can write as much as it likes, so what is kept of it has limits.
const (
	maxItems    = 10000
	maxLarge    = 256 << 20 // for one file that is too large to judge
	maxBytes    = 1 << 30
	maxReplaced = 100
)

// ErrFull means that no more can be held until a person has applied or discarded some.
var ErrFull = errors.New("too much is held already")

// Item is what is held for one path: a version of the file, its deletion, or some of the settings in a git config.
type Item struct {
	Path   string
	Reason string
	File   File
	// Base is the Digest of what the host had at Path when this was held.
	Base     string
	Settings []git.Change
}

// record is an Item as stored. Its text is in bytes, since JSON's strings cannot hold what is not UTF-8.
type record struct {
	Version  int
	Path     []byte
	Reason   string
	Base     string
	Mode     fs.FileMode
	Deleted  bool     `json:",omitempty"`
	Keys     [][]byte `json:",omitempty"`
	Settings []byte   `json:",omitempty"` // the values of Keys, as a config
}

func (s Store) itemPath(path string) string {
	return filepath.Join(s.dir, "items", workspace.Key(path))
}

// Lock keeps other processes from changing the store, and the private copies that follow it, until unlock is called.
func (s Store) Lock() (unlock func(), err error) {
	dir, err := os.Open(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.dir, 0o700); err == nil {
			dir, err = os.Open(s.dir)
		}
	}
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), unix.LOCK_EX)
	}
	return func() { _ = dir.Close() }, err
}

// Stamp changes whenever an item is added, replaced or dropped.
func (s Store) Stamp() Stamp { return StampAt(filepath.Join(s.dir, "items")) }

// Room is how much more may be held.
type Room struct {
	items int
	bytes int64
}

// Room measures the store, for a series of calls to Put.
func (s Store) Room() *Room {
	room := &Room{items: maxItems, bytes: maxBytes}
	entries, _ := os.ReadDir(filepath.Join(s.dir, "items")) // absent until something is held
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			room.bytes -= info.Size()
		}
		if strings.HasSuffix(entry.Name(), ".json") {
			room.items--
		}
	}
	return room
}

// Put holds an item, in place of any for the same path. The content of a File that is Unread is copied from source.
// Call it under Lock.
func (s Store) Put(item Item, source string, room *Room) error {
	room.items--
	room.bytes -= item.File.Stamp.Size
	if room.items < 0 || room.bytes < 0 || item.File.Stamp.Size > maxLarge {
		room.bytes += item.File.Stamp.Size
		return ErrFull
	}
	stem := s.itemPath(item.Path)
	if err := os.MkdirAll(filepath.Dir(stem), 0o700); err != nil {
		return err
	}
	r := record{Version: formatVersion, Path: []byte(item.Path), Reason: item.Reason, Base: item.Base, Mode: item.File.Mode}
	r.Deleted = !item.File.Exists() && item.Settings == nil
	var settings []git.Setting
	for _, change := range item.Settings {
		r.Keys = append(r.Keys, []byte(change.Key))
		settings = append(settings, change.Settings...)
	}
	r.Settings = []byte(git.Format(settings))
	if earlier, ok := s.Get(item.Path); ok && earlier.File.Exists() && !earlier.File.Same(item.File) {
		s.KeepReplaced(item.Path, earlier.File)
	}
	err := atomicfile.Write(stem+".data", []byte(item.File.Text), 0o600)
	if err == nil && item.File.Unread && item.File.Mode.IsRegular() {
		err = copyContent(source, stem+".data")
	}
	if err != nil {
		return err
	}
	data, _ := json.Marshal(r) // plain data
	return atomicfile.Write(stem+".json", data, 0o600)
}

func copyContent(source, target string) error {
	handle, err := mounts.OpenExact(source)
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	return WithAccess(handle, func() error {
		from, err := os.OpenFile(procPath(handle), os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer from.Close()
		to, err := os.OpenFile(target, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(to, io.LimitReader(from, maxLarge))
		return errors.Join(err, to.Close())
	})
}

// KeepReplaced saves a version that is about to be lost, in case it was a person's. Only the latest ones are kept.
func (s Store) KeepReplaced(path string, file File) {
	dir := filepath.Join(s.dir, "replaced")
	if file.Unread || os.MkdirAll(dir, 0o700) != nil {
		return
	}
	name := fmt.Sprintf("%s-%.100s", time.Now().UTC().Format("20060102T150405.000000"), filepath.Base(path))
	_ = os.WriteFile(filepath.Join(dir, name), []byte(file.Text), 0o600) // a last resort, with nothing to fall back on
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries[:max(0, len(entries)-maxReplaced)] {
		_ = os.Remove(filepath.Join(dir, entry.Name()))
	}
}

// Get returns what is held for a path.
func (s Store) Get(path string) (Item, bool) {
	item, err := s.read(s.itemPath(path))
	return item, err == nil
}

func readRecord(stem string) (r record, err error) {
	data, err := os.ReadFile(stem + ".json")
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s.json is damaged (%w); remove it", stem, err)
	}
	if r.Version != formatVersion {
		return r, fmt.Errorf("%s.json has format %d and this Bulkhead reads format %d; upgrade Bulkhead", stem, r.Version, formatVersion)
	}
	return r, nil
}

func (s Store) read(stem string) (Item, error) {
	r, err := readRecord(stem)
	if err != nil {
		return Item{}, err
	}
	item := Item{Path: string(r.Path), Reason: r.Reason, Base: r.Base}
	settings, _ := git.Parse(string(r.Settings)) // Format wrote it
	values := git.ByKey(settings)
	for _, key := range r.Keys {
		item.Settings = append(item.Settings, git.Change{Key: string(key), Settings: values[string(key)]})
	}
	if !r.Deleted && item.Settings == nil {
		content, err := os.ReadFile(stem + ".data")
		if err != nil {
			return Item{}, err
		}
		item.File = NewFile(r.Mode, string(content))
	}
	return item, nil
}

// Drop forgets what is held for a path. Call it under Lock.
func (s Store) Drop(path string) error {
	for _, suffix := range []string{".json", ".data"} {
		if err := os.Remove(s.itemPath(path) + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s Store) stems() (stems []string) {
	entries, _ := os.ReadDir(filepath.Join(s.dir, "items")) // absent until something is held
	for _, entry := range entries {
		if stem, isRecord := strings.CutSuffix(filepath.Join(s.dir, "items", entry.Name()), ".json"); isRecord {
			stems = append(stems, stem)
		}
	}
	return stems
}

// Paths returns those for which something is held, without reading what. It passes over a damaged record, which List reports.
func (s Store) Paths() (paths []string) {
	for _, stem := range s.stems() {
		if r, err := readRecord(stem); err == nil {
			paths = append(paths, string(r.Path))
		}
	}
	return paths
}

// items returns every item, sorted by path.
func (s Store) items() (all []Item, err error) {
	for _, stem := range s.stems() {
		if item, err := s.read(stem); err == nil {
			all = append(all, item)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b Item) int { return strings.Compare(a.Path, b.Path) })
	return all, nil
}

// Vouch notes that a version of a file is the host's. Without that, a sandbox that is busy would take it for its own
// when a person lands it, or when another server restores it.
func (s Store) Vouch(path string, file File) {
	dir := filepath.Join(s.dir, "vouched")
	if !file.Unread && os.MkdirAll(dir, 0o700) == nil {
		_ = atomicfile.Write(filepath.Join(dir, workspace.Key(path)), []byte(file.Digest()), 0o600) // else it is held again
	}
}

// Vouched reports whether file is the version that Vouch was last given for path.
func (s Store) Vouched(path string, file File) bool {
	digest, err := os.ReadFile(filepath.Join(s.dir, "vouched", workspace.Key(path)))
	return err == nil && !file.Unread && string(digest) == file.Digest()
}

// Nearest returns the closest workspace at or above dir for which anything is held, or "" if there is none.
func Nearest(stateDir, dir string) string {
	for dir = mounts.RealPath(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if entries, _ := os.ReadDir(filepath.Join(Open(stateDir, dir).dir, "items")); len(entries) > 0 {
			return dir
		}
	}
	return ""
}
