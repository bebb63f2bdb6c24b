package workspace

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"bulkhead/internal/tomlfile"
	"bulkhead/internal/workspace/logins"
	"bulkhead/policy"
	"bulkhead/profiles/data"
)

// presetList is profiles/data/toolchains.toml, which explains the fields.
type presetList struct {
	Private, Inherited []string
	Prefix             struct {
		BesideBin                       []string `toml:"beside_bin"`
		Whole, Settings, Logins, Nested []string
	}
	Toolchain []toolchain
}

type toolchain struct {
	Var, Dir                                       string
	Export, Always                                 bool
	Read, Shared, Settings, Logins, Prefixes, Pass []string
	Merge, Packages                                []cache
	Env, Defaults                                  map[string]string
}

// cache is a directory of a toolchain that the private home has links into.
type cache struct {
	Path                    string
	Depth                   int
	When, Watch, Copy, Skip []string
}

var presets = sync.OnceValue(func() *presetList {
	var list presetList
	if err := tomlfile.Decode("toolchains.toml", data.Toolchains, &list); err != nil {
		panic(err) // embedded, and read by every test
	}
	return &list
})

// addToolchains gives commands the private home, and the user's tools in it.
func (s *Setup) addToolchains() {
	s.addHome()
	s.setHomeVariable("MAVEN_OPTS", func(home string) string {
		if strings.ContainsAny(home, " \t\n") { // mvn would split it, and Java takes the account's home without it
			return ""
		}
		return "-Duser.home=" + home
	})
	s.setDefault("npm_config_update_notifier", "false")
	if !s.home.online {
		// Without these, both spend minutes on retries before they use what they have.
		s.setDefault("CARGO_NET_OFFLINE", "true")
		s.setDefault("npm_config_fetch_retries", "0")
	}
	if s.Policy.Image != "" { // it brings its own
		return
	}
	for _, t := range presets().Toolchain {
		s.addToolchain(t)
	}
	s.addMovedSettings()
	s.addGo()
	s.addNpmCache()
	s.addUvCache()
	s.addCertificates()
	s.addLent()
	s.addPath()
	s.addInherited()
	s.Policy.Home.Settings = slices.Sorted(maps.Keys(s.home.settings))
}

// locate returns a toolchain's directory on the host as the user spells it, and its place in the private home. Either
// may be empty.
func (s *Setup) locate(t toolchain) (root, place string) {
	h := s.host()
	if root = os.Getenv(t.Var); !filepath.IsAbs(root) {
		if t.Dir == "" {
			return "", ""
		}
		root = h.inHome(t.Dir)
	}
	for _, home := range []string{h.home, s.dirs.Home} {
		if t.Export && root != home && policy.Beneath(root, home) {
			place, _ = filepath.Rel(home, root)
			return root, place
		}
	}
	return root, t.Dir
}

func (s *Setup) addToolchain(t toolchain) {
	h := s.host()
	root, place := s.locate(t)
	for _, name := range t.Pass {
		s.passVariable(name, os.Getenv(name))
	}
	found, installed := h.find(root)
	shared := false
	if installed {
		if place == "" && len(t.Merge) > 0 { // there is nowhere to merge it
			t.Read, t.Merge = []string{"."}, nil
		}
		s.addParts(t, root, place)
		for _, part := range t.Shared {
			shared = s.share(filepath.Join(found, part)) != "" || shared
		}
		s.noteLogins(t, found)
	}
	if installed || t.Always {
		s.addSettings(t, root, place)
		s.addVariables(t, found, place, shared)
	}
	switch isSet := os.Getenv(t.Var) != ""; {
	case !t.Export || (!installed && !isSet):
	case len(t.Merge)+len(t.Packages) == 0 && installed:
		s.setDefault(t.Var, s.spelled(root))
	case place != "" && (isSet || place != t.Dir):
		s.setHomeVariable(t.Var, func(home string) string { return filepath.Join(home, place) })
	}
}

// spelled returns a path under the home as HOME spells it.
func (s *Setup) spelled(path string) string {
	if home := s.host().home; policy.Beneath(path, home) && s.Policy.Home.At != "" {
		return filepath.Join(s.dirs.Home, strings.TrimPrefix(path, home))
	}
	return path
}

// addParts grants and links the parts of a toolchain that is installed.
func (s *Setup) addParts(t toolchain, root, place string) {
	h := s.host()
	for _, part := range t.Read {
		path, name := filepath.Join(root, part), filepath.Join(place, part)
		s.grant(path)
		// Where no mount puts it at its place in the private home, a link does.
		elsewhere := s.Policy.Home.At == "" || s.spelled(path) != filepath.Join(s.dirs.Home, name)
		if place != "" && elsewhere {
			if found, _ := h.find(path); found != "" && h.readable(found) {
				s.home.links[name] = found
			}
		}
	}
	for _, c := range t.Merge {
		if markers := s.markers(c); len(c.When) == 0 || len(markers) > 0 {
			s.addCache(root, place, mirror{cache: c, markers: markers})
		}
	}
	for _, c := range t.Packages {
		markers := s.markers(c)
		s.addCache(root, place, mirror{cache: c, markers: markers, readOnly: !s.home.online && len(markers) == 0})
	}
}

// markers returns the files that show the workspace to be a project that uses the cache.
func (s *Setup) markers(c cache) (found []string) {
	h, workspace := s.host(), s.Policy.Workspace
	for _, pattern := range c.When {
		h.list(workspace)
		for _, name := range h.glob(workspace, pattern) {
			if path, _ := h.find(filepath.Join(workspace, name)); path != "" {
				found = append(found, path)
			}
		}
	}
	return found
}

// addCache shares the directories that m.Path names, and has them mirrored in the private home.
func (s *Setup) addCache(root, place string, m mirror) {
	h := s.host()
	for _, part := range h.glob(root, m.Path) {
		m.name = filepath.Join(place, part)
		inHome := filepath.Join(h.home, m.name)
		// A mount would cover the links.
		if s.Policy.Home.At != "" && (policy.BeneathAny(inHome, h.stated) || policy.BeneathAny(inHome, h.granted)) {
			continue
		}
		m.spelled = filepath.Join(root, part)
		if s.Policy.Home.At != "" && h.holdsStated(inHome) {
			s.grant(m.spelled)
		} else if m.source = s.share(m.spelled); m.source != "" {
			s.home.mirrors = append(s.home.mirrors, m)
		}
	}
}

// share makes a directory readable at its policy.SharedPath, and returns its real path, or else "".
func (s *Setup) share(path string) string {
	h, home := s.host(), &s.Policy.Home
	found, isDir := h.find(path)
	if !isDir || !h.mayGrant(found, isDir) || s.isHidden(found) {
		return ""
	}
	if !policy.BeneathAny(found, home.Shared) {
		home.Shared = append(home.Shared, found)
	}
	return found
}

// addVariables sets a toolchain's own variables. One that names the shared directory needs something to be shared.
func (s *Setup) addVariables(t toolchain, root, place string, shared bool) {
	for name, template := range t.Env {
		if strings.Contains(template, "$SHARED") && !shared {
			continue
		}
		s.setHomeVariable(name, func(home string) string {
			dirs := map[string]string{"HOME": "", "DIR": place, "SHARED": policy.SharedPath(root)}
			return os.Expand(template, func(name string) string { return filepath.Join(home, dirs[name]) })
		})
	}
}

// placeOf returns the place in the private home of the toolchain that a variable locates, as ~/place.
func (s *Setup) placeOf(variable string) string {
	list := presets().Toolchain
	_, place := s.locate(list[slices.IndexFunc(list, func(t toolchain) bool { return t.Var == variable })])
	return filepath.Join("~", place)
}

// passVariable carries a setting over, less its logins, unless the operator passes it as it is.
func (s *Setup) passVariable(name, value string) {
	if value == "" || (os.Getenv(name) != "" && matchesAny(s.Policy.PassEnv, name)) {
		return
	}
	stripped, withheld := logins.StripVariable(name, value)
	for _, login := range withheld {
		s.home.withheld = append(s.home.withheld, Withheld{Login: login})
	}
	if stripped != "" {
		s.setDefault(name, stripped)
	}
}

// addCertificates grants what the variables for trusted certificates name. Passed in without it, they would break all TLS.
func (s *Setup) addCertificates() {
	for _, name := range []string{
		"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO",
		"PIP_CERT", "CARGO_HTTP_CAINFO",
	} {
		for _, path := range filepath.SplitList(os.Getenv(name)) {
			s.grant(path)
		}
	}
}

// addInherited grants the files that pin versions and settings in the directories above the workspace.
func (s *Setup) addInherited() {
	h := s.host()
	for dir := filepath.Dir(s.Policy.Workspace); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		s.addInheritedFrom(dir)
		if dir == h.home {
			return
		}
	}
	s.addInheritedFrom(h.home) // for version managers, these are the user's defaults
}

func (s *Setup) addInheritedFrom(dir string) {
	h := s.host()
	if dir == "/tmp" || dir == "/var/tmp" {
		return // anyone can write there, and it can be long to list
	}
	h.list(dir)
	for _, name := range presets().Inherited {
		found, isDir := h.find(filepath.Join(dir, name))
		if found == "" || isDir || policy.BeneathAny(found, h.private) || policy.BeneathAny(found, h.stated) {
			continue
		}
		if _, isCopied := s.home.settings[name]; dir == h.home && isCopied {
			continue
		}
		s.grant(filepath.Join(dir, name))
		s.home.screened = append(s.home.screened, screenedFile{path: found, name: name})
	}
}

func (s *Setup) setDefault(name, value string) {
	if _, stated := s.Policy.Env[name]; !stated {
		s.Policy.Env[name] = value
	}
}

// setHomeVariable is setDefault for a value that depends on where commands see the private home. "" sets nothing.
func (s *Setup) setHomeVariable(name string, valueAt func(home string) string) {
	p := &s.Policy
	if _, stated := p.Env[name]; stated {
		return
	}
	onHost, mounted := valueAt(p.Home.Dir), valueAt(cmp.Or(p.Home.At, p.Home.Dir))
	if onHost != "" {
		p.Env[name] = onHost
	}
	if mounted != onHost {
		p.Home.Env[name] = mounted
	}
}
