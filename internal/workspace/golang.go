package workspace

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/workspace/logins"
	"bulkhead/policy"
)

// goDefaultProxies is the go command's own default.
const goDefaultProxies = "https://proxy.golang.org,direct"

// goSettings change what the go command builds or fetches. Those that name its directories are not among them.
var goSettings = []string{
	"GONOPROXY", "GOINSECURE", "GOVCS", "GOEXPERIMENT", "GO111MODULE", "GOAMD64", "GOARM", "GOARM64", "GOFIPS140",
	"CGO_CFLAGS", "CGO_CPPFLAGS", "CGO_CXXFLAGS", "CGO_LDFLAGS",
}

// addGo carries over what `go env -w` has saved. It uses the host's module cache as it is, until the sandbox may download
// or has downloads of its own. From then on the host's serves as the first proxy of a private one.
func (s *Setup) addGo() {
	h := s.host()
	saved := map[string]string{}
	file, _ := h.find(h.inHome(".config/go/env"))
	if file != "" {
		for line := range strings.Lines(readSmall(file)) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			saved[name] = value
		}
	}
	setting := func(name string) string { return cmp.Or(os.Getenv(name), saved[name]) }
	for name := range saved {
		if slices.Contains(s.Policy.PassEnv, name) {
			s.passVariable(name, setting(name))
		}
	}
	for _, name := range goSettings {
		s.passVariable(name, setting(name))
	}
	proxies, withheld := logins.StripVariable("GOPROXY", setting("GOPROXY"))
	for _, login := range withheld {
		s.home.withheld = append(s.home.withheld, Withheld{Login: login})
	}

	gopath, _, _ := strings.Cut(cmp.Or(setting("GOPATH"), filepath.Join(h.home, "go")), ":")
	modules := cmp.Or(setting("GOMODCACHE"), filepath.Join(gopath, "pkg", "mod"))
	own, err := os.Lstat(filepath.Join(s.home.dir, "go", "pkg", "mod", "cache"))
	hasOwn := err == nil && own.IsDir()
	readThrough := func(downloadsAt func(home string) string) {
		s.setHomeVariable("GOPROXY", func(home string) string {
			local := url.URL{Scheme: "file", Path: downloadsAt(home)}
			return strings.ReplaceAll(local.String(), ",", "%2C") + "," + cmp.Or(proxies, goDefaultProxies)
		})
	}
	if !hasOwn && (!s.home.online || s.openedOffline) {
		s.grant(modules)
		switch found, isDir := h.find(modules); {
		case !isDir || !h.readable(found):
		case s.openedOffline: // the host's cache is mounted where the private one would go
			s.setHomeVariable("GOMODCACHE", func(home string) string { return filepath.Join(home, ".cache", "go-modules") })
			readThrough(func(string) string { return filepath.Join(s.spelled(modules), "cache", "download") })
		default:
			s.setDefault("GOMODCACHE", s.spelled(modules))
		}
	} else if downloads := s.share(filepath.Join(modules, "cache", "download")); downloads != "" {
		readThrough(func(home string) string { return filepath.Join(home, policy.SharedPath(downloads)) })
	}
	if proxies != "" {
		s.setDefault("GOPROXY", proxies)
	}
}
