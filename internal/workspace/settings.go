package workspace

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/mounts"
	"bulkhead/internal/workspace/logins"
	"bulkhead/policy"
)

// Withheld is a login that commands do not get.
type Withheld struct {
	logins.Login
	// File is the host's file that has it. It is empty for an environment variable, which Key names.
	File string
	// Copy is the name in the private home of the copy that lacks it. It is empty for a variable, and for a file inside
	// a toolchain, which is replaced where it is.
	Copy string
}

// Withheld lists the logins that were taken out of the user's settings. It reads those files again.
func (s Setup) Withheld() []Withheld {
	withheld := slices.Clone(s.home.withheld)
	for _, name := range slices.Sorted(maps.Keys(s.home.settings)) {
		file := s.home.settings[name]
		_, found := file.text(name, nil)
		for _, login := range found {
			withheld = append(withheld, Withheld{Login: login, File: file.source, Copy: name})
		}
	}
	return withheld
}

// settingsFile is a file of the user's that the private home has a copy of.
type settingsFile struct {
	source   string // its real path; empty if the host has none
	fallback string // a line for the copy, unless the user's file has that setting
}

// copied is the stamp of a settingsFile's copy.
type copied struct {
	From    string `json:"from"`
	Written int64  `json:"written"` // the copy's time, which tells whether commands have changed it
}

// settingsVariables name a settings file that is somewhere else on the host. Inside, it is at the usual place.
var settingsVariables = map[string][]string{
	".npmrc":               {"npm_config_userconfig", "NPM_CONFIG_USERCONFIG"},
	".config/pip/pip.conf": {"PIP_CONFIG_FILE"},
	".condarc":             {"CONDARC"},
	".netrc":               {"NETRC"},
}

func (s *Setup) addSettings(t toolchain, root, place string) {
	h := s.host()
	for _, pattern := range t.Settings {
		for _, name := range h.glob(root, pattern) {
			s.addSettingsFile(filepath.Join(place, name), filepath.Join(root, name))
		}
	}
	for name, line := range t.Defaults {
		file := s.home.settings[filepath.Join(place, name)]
		file.fallback = os.Expand(line, s.placeOf)
		s.home.settings[filepath.Join(place, name)] = file
	}
}

// addMovedSettings takes the files that settingsVariables name in place of the usual ones.
func (s *Setup) addMovedSettings() {
	for name, variables := range settingsVariables {
		for _, variable := range variables {
			s.addSettingsFile(name, os.Getenv(variable))
		}
	}
}

func (s *Setup) addSettingsFile(name, path string) {
	found, isDir := s.host().find(path)
	if found == "" || isDir || s.isHidden(found) || s.isHidden(path) {
		return
	}
	s.home.settings[name] = settingsFile{source: found}
	s.home.screened = append(s.home.screened, screenedFile{path: found, name: name})
}

// text returns what the copy with this name should hold. A file that cannot be parsed becomes one that its tool
// cannot parse either, so that the tool does not go on with other settings than the host's.
func (f settingsFile) text(name string, standIn logins.StandIn) (string, []logins.Login) {
	text, withheld := "", []logins.Login(nil)
	if f.source != "" {
		var err error
		if text, withheld, err = logins.Strip(name, readSmall(f.source), standIn); err != nil {
			return fmt.Sprintf("[Bulkhead cannot take the logins out of %s: %v. Mend that file.\n", f.source, err), nil
		}
	}
	if end := strings.IndexAny(f.fallback, "=:"); end >= 0 && !strings.Contains(text, f.fallback[:end]) {
		text += f.fallback + "\n"
	}
	return text, withheld
}

// copySettings writes the copies whose source has changed, and removes those whose source is gone. What commands have
// made of a copy stays until the user changes the file on the host.
func (h privateHome) copySettings(root *os.Root, before map[string]copied) map[string]copied {
	writtenAt := func(name string) int64 {
		info, err := os.Lstat(filepath.Join(h.dir, name))
		if err != nil {
			return 0
		}
		return info.ModTime().UnixNano()
	}
	now := map[string]copied{}
	for name, file := range h.settings {
		stamp, changedAt := copied{From: file.fallback}, int64(0)
		if file.source != "" {
			if info, err := os.Stat(file.source); err == nil {
				changedAt = info.ModTime().UnixNano()
				stamp.From += fmt.Sprint(" ", file.source, " ", info.Size(), " ", changedAt)
			}
			for _, entry := range h.credentials {
				stamp.From += fmt.Sprint(" ", entry.Name(), entry.Hosts)
			}
		}
		last, known := before[name]
		written := writtenAt(name)
		switch {
		case known && last.From == stamp.From && (written != 0 || last.Written == 0):
			stamp = last
		case !known && written > changedAt:
			stamp.Written = -1 // a command's own, or the first release's
		default:
			if text, _ := file.text(name, placeholderFor(h.credentials)); text != "" || written != 0 {
				put(root, name, text)
			}
			stamp.Written = writtenAt(name)
		}
		now[name] = stamp
	}
	for name, last := range before {
		if _, wanted := now[name]; !wanted && writtenAt(name) == last.Written {
			_ = root.Remove(name)
		}
	}
	return now
}

// screenedFile is a settings file that commands may be able to read where it is.
type screenedFile struct {
	path string // the real one
	name string // which tells its format
}

// noteLogins notes where a toolchain keeps logins. root is its real path.
func (s *Setup) noteLogins(t toolchain, root string) {
	h := s.host()
	for _, pattern := range t.Logins {
		names := []string{pattern} // it need not exist: the user may log in while a sandbox is open
		if strings.Contains(pattern, "*") {
			names = h.glob(root, pattern)
		}
		for _, name := range names {
			path := filepath.Join(root, name)
			found, _ := h.find(path)
			s.home.logins = append(s.home.logins, cmp.Or(found, path))
		}
	}
	if slices.Contains(t.Read, ".") {
		s.home.prefixes = append(s.home.prefixes, root)
	}
	for _, pattern := range t.Prefixes {
		s.notePrefixes(root, pattern)
	}
}

// notePrefixes notes the directories that match a pattern. Links among them are other names for a version.
func (s *Setup) notePrefixes(dir, pattern string) {
	h := s.host()
	for _, name := range h.glob(dir, pattern) {
		if found, isDir := h.find(filepath.Join(dir, name)); isDir && s.exposes(found) && !slices.Contains(s.home.prefixes, found) {
			s.home.prefixes = append(s.home.prefixes, found)
		}
	}
}

// exposes reports whether commands can read a real path without the operator's having asked for it.
func (s *Setup) exposes(path string) bool {
	h := s.host()
	isReadable := h.readable(path) || policy.BeneathAny(path, s.Policy.Home.Shared)
	return isReadable && !slices.Contains(h.stated, path) && !policy.Beneath(path, s.Policy.Workspace)
}

// hideLogins goes through all that has been granted unasked. It hides the files that are there to hold logins, and
// replaces each settings file that has one with a copy that lacks it.
func (s *Setup) hideLogins() {
	h, p := s.host(), &s.Policy
	for _, dir := range h.granted {
		if len(h.listings[dir]) > 0 && !slices.Contains(s.home.prefixes, dir) { // a directory on PATH
			s.home.prefixes = append(s.home.prefixes, dir)
		}
	}
	for i := 0; i < len(s.home.prefixes); i++ {
		s.searchPrefix(s.home.prefixes[i])
	}
	hide := func(path string) {
		if pattern := mounts.Quote(path); !slices.Contains(p.Hidden, pattern) {
			p.Hidden = append(p.Hidden, pattern)
		}
	}
	for _, path := range slices.Concat(h.private, s.home.logins) {
		if s.exposes(path) {
			hide(path)
		}
	}
	for _, file := range s.home.screened {
		if !s.exposes(file.path) || s.isHidden(file.path) || !logins.Holds(file.name, readSmall(file.path)) {
			continue
		}
		hide(file.path)
		text, withheld := settingsFile{source: file.path}.text(file.name, placeholderFor(s.credentials))
		for _, login := range withheld {
			s.home.withheld = append(s.home.withheld, Withheld{Login: login, File: file.path})
		}
		s.standIn(file.path, text)
	}
}

// searchPrefix notes the logins and the settings of one installation.
func (s *Setup) searchPrefix(prefix string) {
	h, rules := s.host(), presets().Prefix
	h.list(prefix)
	for _, name := range rules.Logins {
		// A directory of that name is a package or a virtual environment.
		if found, isDir := h.find(filepath.Join(prefix, name)); found != "" && !isDir {
			s.home.logins = append(s.home.logins, found)
		}
	}
	for _, name := range rules.Settings {
		if found, isDir := h.find(filepath.Join(prefix, name)); found != "" && !isDir {
			s.home.screened = append(s.home.screened, screenedFile{path: found, name: name})
		}
	}
	for _, pattern := range rules.Nested {
		s.notePrefixes(prefix, pattern)
	}
}
