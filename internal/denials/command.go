package denials

import (
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"bulkhead/internal/mounts"
)

// Command is what produced some output.
type Command struct {
	Text string
	Dir  string // where it started; empty if relative paths could mean anywhere
	Home string // the user's real home
	// Blind keeps to the paths that the command can see, since a denial tells that the host has a file.
	Blind bool
	// Merged means that its errors go to stdout whatever its text says, as they do in a terminal.
	Merged bool
	// Reached lists the hosts that it has connected to, as HOST:PORT.
	Reached []string
	// ExitCode is nil while it runs.
	ExitCode *int
}

var (
	leadingCd = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:(?:ba)?sh -c ')?\s*cd +["']?([\w./][\w./@+-]*)["']? *&&`)
	})
	changesDir = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:^|[\s;&|(){'".` + "`" + `])(?:cd|pushd|popd|chdir|-C|--(?:chdir|directory|cwd|prefix))\b`)
	})
)

// dirOf returns the directory that the relative paths in a line of c's output start from, or "" if that is in doubt.
// Only `cd DIR && ...` leaves none: whatever follows ran there.
func (x *Explainer) dirOf(c Command, line string) string {
	rest, dir := c.Text, c.Dir
	if match := leadingCd().FindStringSubmatch(rest); match != nil && dir != "" {
		rest = rest[len(match[0]):]
		if filepath.IsAbs(match[1]) {
			dir = "/"
		}
		dir = filepath.Join(dir, match[1])
		if strings.Contains(line, " cd: ") { // it is the cd that failed
			dir = c.Dir
		} else if onHost := x.onHost(dir); mounts.RealPath(onHost) != onHost { // beyond a link, .. leads elsewhere
			return ""
		}
	}
	if changesDir().MatchString(rest) {
		return ""
	}
	return dir
}
