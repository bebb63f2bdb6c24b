package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// home is the private home, as a client's files are copied into it. Commands own it, so every step goes through os.Root.
type home struct {
	root      *os.Root
	writable  []string // what a sandbox may have written on the host
	stampFile string
	// before are the stamps of the last start, and now those of this one.
	before, now map[string]stamp
	// watched are the copies that a person would expect the host to follow, and exposed their sources that commands can write.
	watched, exposed []string
	// withheld are real paths that are never copied, and logins are texts that are blanked in each copy.
	withheld, logins []string
	// diverged are the conversations that have gone on both here and on the host.
	diverged []string
	err      error // the first
}

// stamp says what a file of the private home was made from.
type stamp struct {
	// From is the source's size and time, or for settings their text.
	From string `json:"from,omitempty"`
	// Written is the copy's size and time, which tell whether the agent has changed it. It is empty if no copy was wanted.
	Written string `json:"written,omitempty"`
}

type stampFile struct {
	Version int              `json:"version"`
	Files   map[string]stamp `json:"files"`
}

const (
	stampVersion = 1
	// mostRead bounds what is read of a file that a command can write.
	mostRead = 64 << 20
	// shortestLogin keeps a key such as "ollama" from being taken for a secret.
	shortestLogin = 16
)

func openHome(dir, client string, writable []string) (*home, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set XDG_CACHE_HOME to a place that you can write", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	h := &home{root: root, writable: writable, stampFile: ".bulkhead/" + client + ".json", now: map[string]stamp{}}
	var stored stampFile
	if json.Unmarshal([]byte(h.read(h.stampFile)), &stored) == nil && stored.Version == stampVersion {
		h.before = stored.Files
	}
	return h, nil
}

func (h *home) close() { _ = h.root.Close() }

// save removes the copies whose source is gone, unless the agent has changed them, and returns the first error so far.
func (h *home) save() error {
	for name, last := range h.before {
		if _, wanted := h.now[name]; !wanted && last.Written != "" && last.Written == h.version(name) {
			_ = h.root.Remove(name) // if it stays, it is only stale
		}
	}
	if !maps.Equal(h.before, h.now) {
		text, _ := json.Marshal(stampFile{Version: stampVersion, Files: h.now}) // plain data
		h.put(h.stampFile, string(text), 0o600)
	}
	return h.err
}

func (h *home) read(name string) string { return readIn(h.root, name) }

// readIn returns the text of a file that commands may have replaced with anything, or "".
func readIn(root *os.Root, name string) string {
	text, _ := atomicfile.ReadIn(root, name, mostRead) // what is cut short does not parse
	return text
}

func (h *home) put(name, text string, mode fs.FileMode) {
	h.err = cmp.Or(h.err, h.root.MkdirAll(filepath.Dir(name), 0o700), atomicfile.WriteIn(h.root, name, []byte(text), mode))
}

// write makes a file that is ours alone, such as a stand-in for a login. It goes when a later start does not write it.
func (h *home) write(name, text string) {
	if h.read(name) != text {
		h.put(name, text, 0o600)
	}
	h.now[name] = stamp{Written: h.version(name)}
}

// version returns what changes when a file of the private home does, or "" if it is absent.
func (h *home) version(name string) string {
	info, err := h.root.Lstat(name)
	if err != nil {
		return ""
	}
	return versionOf(info)
}

// hasNoLinkTo reports whether a name can be written without passing through a link, such as one to a toolchain.
func (h *home) hasNoLinkTo(name string) bool {
	for ; name != "."; name = filepath.Dir(name) {
		if info, err := h.root.Lstat(name); err == nil && info.Mode().Type() == fs.ModeSymlink {
			return false
		}
	}
	return true
}

func versionOf(info fs.FileInfo) string {
	return fmt.Sprint(info.Size(), " ", info.ModTime().UnixNano())
}

// look returns the real path of something on the host, or "" if it is absent or a planted link leads it astray.
func (h *home) look(path string) (found string, isDir bool) {
	found, isDir, _ = mounts.Resolve(path, h.writable)
	return found, isDir
}

// find is look for something that the client on the host obeys, and which commands must therefore not change.
func (h *home) find(path string) (found string, isDir bool) {
	found, isDir = h.look(path)
	h.noteExposed(found)
	return found, isDir
}

func (h *home) noteExposed(path string) {
	if policy.BeneathAny(path, h.writable) && !slices.Contains(h.exposed, path) {
		h.exposed = append(h.exposed, path)
	}
}

// readHost returns the text of a file of the host's, and whether only the user can have written it. One that is absent is empty.
func (h *home) readHost(path string) (text string, trusted bool, err error) {
	found, isDir := h.find(path)
	if found == "" || isDir {
		return "", true, nil
	}
	data, err := os.ReadFile(found)
	return string(data), !policy.BeneathAny(found, h.writable), err
}

// isStale reports whether the copy of a file should be made again, and whether that would overwrite the agent's changes.
func (h *home) isStale(name, from string) (stale, changed bool) {
	last, present := h.before[name], h.version(name)
	h.now[name] = last
	return present == "" || last.From != from, present != "" && present != last.Written
}

func (h *home) noteLogins(logins ...string) {
	for _, login := range logins {
		if len(login) >= shortestLogin {
			h.logins = append(h.logins, login)
		}
	}
}

// blank takes the client's own logins out of a text. A conversation has one if a command on the host has ever printed it.
// The length stays, as a database needs.
func (h *home) blank(data []byte) string {
	text := string(data)
	for _, login := range h.logins {
		text = strings.ReplaceAll(text, login, strings.Repeat("x", len(login)))
	}
	return text
}

func (h *home) copy(name, source string, info fs.FileInfo) {
	data, err := os.ReadFile(source)
	if errors.Is(err, fs.ErrNotExist) { // a client on the host has just removed it
		return
	}
	h.err = cmp.Or(h.err, err)
	h.put(name, h.blank(data), info.Mode().Perm()|0o600)
	_ = h.root.Chtimes(name, info.ModTime(), info.ModTime()) // it only orders the list of conversations
	h.now[name] = stamp{From: versionOf(info), Written: h.version(name)}
}

// copyInstructions copies the files in dir whose names match a pattern. What the agent makes of a copy lasts until the user
// changes the file on the host, and is then kept beside it.
func (h *home) copyInstructions(place, dir string, patterns ...string) {
	entries, _ := os.ReadDir(dir) // the client may never have run
	for _, entry := range entries {
		if !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, entry.Name()) }) {
			continue
		}
		source, _ := h.find(filepath.Join(dir, entry.Name()))
		info, err := os.Stat(source)
		if err != nil || !info.Mode().IsRegular() || (isScript(entry.Name()) && h.holdsLogin(source)) {
			continue
		}
		name := filepath.Join(place, entry.Name())
		if slices.Contains(h.watched, name) { // a hook's script has been copied already
			continue
		}
		h.watched = append(h.watched, name)
		if stale, changed := h.isStale(name, versionOf(info)); stale {
			if changed {
				h.err = cmp.Or(h.err, h.root.Rename(name, name+".from-agent"))
			}
			h.copy(name, source, info)
		}
	}
}

func matches(pattern, name string) bool {
	ok, _ := filepath.Match(pattern, name) // the patterns are our own
	return ok
}

// copyHistory copies the files under dir that belong to this project. belongs may be nil for all, and is asked once about
// each. A conversation that has gone on in the sandbox is left as it is there. It reports whether it copied any.
func (h *home) copyHistory(place, dir string, belongs func(path string) bool) (copied bool) {
	dir, _ = h.find(dir)
	if dir == "" {
		return false
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // the client could not read it either
		}
		name := filepath.Join(place, path[len(dir):])
		last, known := h.before[name]
		if belongs != nil && last.Written == "" && (known || !belongs(path)) {
			h.now[name] = stamp{}
			return nil
		}
		h.now[name] = last
		if info, err := entry.Info(); err == nil && versionOf(info) != last.From {
			if _, changed := h.isStale(name, versionOf(info)); !changed {
				h.copy(name, path, info)
				copied = true
			} else if last.From != "" && slices.Contains([]string{".jsonl", ".md"}, filepath.Ext(name)) { // and not a cache
				h.now[name] = stamp{From: versionOf(info), Written: last.Written} // so that it is said once
				h.diverged = append(h.diverged, name)
			}
		}
		return nil
	})
	return copied
}

// mergeSettings brings what has changed in the host's settings into their copy, which keeps what was set in the sandbox.
// finish, if set, then has the last word.
func (h *home) mergeSettings(name string, f format, onHost tree, finish func(tree)) {
	hostText, text := f.encode(onHost), h.read(name)
	settings, err := f.parse(text)
	if err != nil {
		settings = tree{}
		h.put(name+".from-agent", text, 0o600)
	}
	before, _ := f.parse(h.before[name].From) // if that is damaged, all of the host's settings count as new
	after, _ := f.parse(hostText)             // so that equal values have equal types
	settings.follow(before, after)
	if finish != nil {
		finish(settings)
	}
	if merged := f.encode(settings); merged != text && (text != "" || len(settings) > 0) {
		h.put(name, merged, 0o600)
	}
	h.now[name] = stamp{From: hostText}
}
