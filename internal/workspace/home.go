package workspace

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/credentials"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// privateHome is the home directory that commands get. It lasts per workspace, so that build caches stay warm.
// Each map goes from a path inside it.
type privateHome struct {
	host     *host // see Setup.host
	dir      string
	online   bool              // commands may download
	links    map[string]string // to a path on the host
	settings map[string]settingsFile
	mirrors  []mirror
	// credentials put their placeholders in the settings.
	credentials credentials.Entries

	// What hideLogins looks at: real paths on the host.
	prefixes []string
	logins   []string
	screened []screenedFile

	withheld []Withheld // other than from settings, which are read only when they have changed
}

// addHome gives commands a private home, at the path of the user's own if that can be.
func (s *Setup) addHome() {
	p := &s.Policy
	s.home = privateHome{
		host:        s.host(),
		dir:         s.privateHomeDir(),
		credentials: s.credentials,
		online:      p.Net.Open || p.Net.Proxied(),
		links:       map[string]string{},
		settings:    map[string]settingsFile{},
	}
	p.Home = policy.Home{Dir: s.home.dir, Env: map[string]string{}}
	if h := s.host(); p.Image == "" && h.homeCanBeCovered() { // an image may have files of its own at that path
		p.Home.At = s.dirs.Home
		p.Home.Sealed = sealable(filepath.Dir(p.Workspace), h.home)
	}
	p.Write = append(p.Write, s.home.dir)
	s.setHomeVariable("HOME", func(home string) string { return home })
}

// privateHomeDir differs for each kind of access, or a command that cannot write the workspace could leave a .gitconfig for
// one that can.
func (s Setup) privateHomeDir() string {
	return filepath.Join(mounts.RealPath(s.dirs.Cache), "homes", Key(s.Policy.Workspace)+"-"+string(s.Policy.Access))
}

// homeCanBeCovered reports whether a mount at the home's path would hide only what commands are not meant to see. It would
// hide more if the operator has granted the home, or for an account whose home is a place such as / or /usr/sbin.
func (h *host) homeCanBeCovered() bool {
	_, exists := h.listings[h.home]
	isSystem := slices.Contains(h.system, h.home) || slices.Contains([]string{"/", "/tmp", "/var", "/run"}, h.home) ||
		filepath.Dir(h.home) == "/usr" || policy.BeneathAny(h.home, []string{"/dev", "/proc", "/sys"})
	return exists && !isSystem && !policy.BeneathAny(h.home, h.stated)
}

// sealable returns dir if it is a folder of the user's projects, and "" if tools may have to write there.
func sealable(dir, home string) string {
	name, err := filepath.Rel(home, dir)
	if err != nil || strings.HasPrefix(name, ".") || name == "go" {
		return ""
	}
	return dir
}

// mirrored reports whether commands reach a path of the host through a mirror, as they do if the mirror is at that very path.
func (s *Setup) mirrored(path string) bool {
	at, path := s.Policy.Home.At, s.spelled(filepath.Clean(path))
	return at != "" && slices.ContainsFunc(s.home.mirrors, func(m mirror) bool { return policy.Beneath(path, filepath.Join(at, m.name)) })
}

// holdsStated reports whether the operator has granted something inside a directory. Its mount point would take the
// place of a mirror's links.
func (h *host) holdsStated(dir string) bool {
	return slices.ContainsFunc(h.stated, func(path string) bool { return policy.Beneath(path, dir) })
}

// keepWhatTheHomeHolds mirrors a toolchain that would otherwise be mounted over files that commands have stored.
func (s *Setup) keepWhatTheHomeHolds() {
	h, p := s.host(), &s.Policy
	if p.Home.At == "" {
		return
	}
	for _, dir := range slices.Clone(h.granted) {
		name, err := filepath.Rel(h.home, dir)
		isInner := policy.BeneathAny(filepath.Dir(dir), h.granted) || policy.BeneathAny(dir, h.stated) || h.holdsStated(dir)
		if err != nil || !filepath.IsLocal(name) || isInner || !holdsFiles(filepath.Join(s.home.dir, name), 0) || s.share(dir) == "" {
			continue
		}
		s.home.mirrors = append(s.home.mirrors, mirror{name: name, source: dir, spelled: s.spelled(dir), follow: true})
		p.System = slices.DeleteFunc(p.System, func(path string) bool {
			return policy.Beneath(path, dir) || policy.Beneath(path, s.spelled(dir))
		})
	}
}

// holdsFiles reports whether a directory has files of its own. Links and mount points are ours.
func holdsFiles(dir string, depth int) bool {
	const deepest = 8
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		if entry.IsDir() {
			return depth == deepest || holdsFiles(filepath.Join(dir, entry.Name()), depth+1)
		}
		if !entry.Type().IsRegular() {
			return false
		}
		info, err := entry.Info()
		return err == nil && !mounts.IsPoint(info.Mode())
	})
}

// stampsFile is where a private home notes what it was furnished from, so that a start with nothing to do reads no more.
const stampsFile = ".bulkhead/stamps.json"

type stamps struct {
	Version int               `json:"version"`
	Mirrors map[string]string `json:"mirrors"`
	Copies  map[string]copied `json:"copies"`
}

const stampsVersion = 1

// furnish brings the home up to date. Commands own it, so every step goes through os.Root, and a step that they have
// made impossible is passed over: that costs them a convenience and nothing more.
func (h privateHome) furnish() error {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(h.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var before stamps
	stored, _ := atomicfile.ReadIn(root, stampsFile, 1<<20)
	if json.Unmarshal([]byte(stored), &before) != nil || before.Version != stampsVersion {
		before = stamps{}
	}
	now := stamps{Version: stampsVersion, Mirrors: map[string]string{}}
	for name, source := range h.links {
		if info, err := root.Lstat(name); err == nil && info.IsDir() {
			_ = root.Remove(name) // an old mount point, if it is empty
		}
		setLink(root, name, source)
	}
	for _, m := range h.mirrors {
		now.Mirrors[m.name] = m.stamp()
		if _, err := os.Lstat(filepath.Join(h.dir, m.name)); err != nil || now.Mirrors[m.name] != before.Mirrors[m.name] {
			m.update(root)
		}
	}
	now.Copies = h.copySettings(root, before.Copies)
	if !maps.Equal(now.Mirrors, before.Mirrors) || !maps.Equal(now.Copies, before.Copies) {
		text, _ := json.Marshal(now) // plain data, which always encodes
		put(root, stampsFile, string(text))
	}
	return nil
}

func holds(root *os.Root, name, text string) bool {
	if text == "" {
		info, err := root.Lstat(name)
		return err == nil && info.Mode().IsRegular() && info.Size() == 0
	}
	found, _ := atomicfile.ReadIn(root, name, len(text)+1)
	return found == text
}

// put replaces a file by rename, since other sandboxes may be reading it.
func put(root *os.Root, name, text string) {
	if holds(root, name, text) || root.MkdirAll(filepath.Dir(name), 0o700) != nil {
		return
	}
	_ = atomicfile.WriteIn(root, name, []byte(text), 0o600) // see furnish
}
