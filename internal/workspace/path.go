package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/policy"
)

// addPath grants the directories on the operator's PATH, with what their programs need.
func (s *Setup) addPath() {
	h := s.host()
	var seen []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if isSystemBin(dir) {
			continue
		}
		found, isDir := h.find(dir)
		if !isDir || !h.mayGrant(found, isDir) || s.isHidden(found) {
			continue
		}
		s.grant(dir)
		// A sandbox may have written what lies in a plantable tree, so nothing is granted on its word.
		if slices.Contains(seen, found) || policy.BeneathAny(found, h.plantable) {
			continue
		}
		seen = append(seen, found)
		s.addPrefixOf(found)
		s.addLinkedPrograms(found)
	}
}

// isSystemBin knows the directories of the distribution, which are long to list and lead nowhere else.
func isSystemBin(dir string) bool {
	return slices.Contains([]string{"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/games"}, dir)
}

// addPrefixOf grants what belongs to the programs in a directory, if that is the bin of an installation.
func (s *Setup) addPrefixOf(dir string) {
	h, prefix := s.host(), filepath.Dir(dir)
	// The test by name is for another account's home.
	isGeneral := !h.mayGrant(prefix, true) || filepath.Base(prefix) == ".local" || prefix == "/usr"
	if !slices.Contains([]string{"bin", "condabin"}, filepath.Base(dir)) || isGeneral || slices.Contains(s.home.prefixes, prefix) {
		return
	}
	s.home.prefixes = append(s.home.prefixes, prefix)
	if h.readable(prefix) || s.mirrored(dir) {
		return
	}
	h.list(prefix)
	rules := presets().Prefix
	for _, marker := range rules.Whole {
		if found, _ := h.find(filepath.Join(prefix, marker)); found != "" {
			s.grant(prefix)
			return
		}
	}
	s.grant(dir)
	for _, name := range rules.BesideBin {
		s.grant(filepath.Join(prefix, name))
	}
	// Only an installation's own settings: the files with a dot in front may be those of another project.
	for _, name := range rules.Settings {
		if name[0] != '.' {
			s.grant(filepath.Join(prefix, name))
		}
	}
}

// addLinkedPrograms grants the programs to which the links in a directory lead.
func (s *Setup) addLinkedPrograms(dir string) {
	h := s.host()
	followed := map[string]bool{}
	for _, entry := range h.list(dir) {
		if entry.Type() != fs.ModeSymlink {
			continue
		}
		text, _ := os.Readlink(filepath.Join(dir, entry.Name()))
		if !strings.Contains(text, "/") || followed[text] { // the directory has it, and it gets its own turn
			continue
		}
		followed[text] = true
		if !filepath.IsAbs(text) {
			text = filepath.Join(dir, text)
		}
		if !h.readable(text) && !s.mirrored(text) {
			s.addProgram(text)
		}
	}
}

// addProgram grants a program with the installation that it belongs to. One that stands alone, such as a script among
// the user's dotfiles, brings nothing with it.
func (s *Setup) addProgram(path string) {
	h := s.host()
	found, _ := h.find(path)
	if found == "" || policy.BeneathAny(found, h.private) {
		return
	}
	if info, err := os.Stat(found); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return
	}
	if !policy.BeneathAny(found, h.plantable) {
		if project, _, isPackage := strings.Cut(found, "/node_modules/"); isPackage {
			s.grant(filepath.Join(project, "node_modules"))
		} else if dir := filepath.Dir(found); s.hasLibraries(filepath.Dir(dir)) {
			s.addPrefixOf(dir)
		}
	}
	s.grant(path)
}

func (s *Setup) hasLibraries(prefix string) bool {
	return slices.ContainsFunc([]string{"lib", "libexec", "share"}, func(name string) bool {
		_, isDir := s.host().find(filepath.Join(prefix, name))
		return isDir
	})
}
