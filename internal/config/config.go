// Package config finds Bulkhead's directories and reads the operator's config.toml.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/platform"
	"bulkhead/internal/tomlfile"
)

// Dirs are the user's home and Bulkhead's own directories under it.
type Dirs struct{ Home, Config, State, Cache string }

// FindDirs follows the XDG base directory specification.
func FindDirs() (Dirs, error) {
	home := os.Getenv(platform.HomeVariable())
	if !filepath.IsAbs(home) {
		account, err := user.Current()
		if err != nil {
			return Dirs{}, fmt.Errorf("cannot find the home directory; set HOME: %w", err)
		}
		home = account.HomeDir
	}
	dir := func(variable, otherwise string) string {
		if base := os.Getenv(variable); filepath.IsAbs(base) {
			return filepath.Join(base, "bulkhead")
		}
		return filepath.Join(home, otherwise, "bulkhead")
	}
	return Dirs{Home: filepath.Clean(home), Config: dir("XDG_CONFIG_HOME", ".config"), State: dir("XDG_STATE_HOME", ".local/state"), Cache: dir("XDG_CACHE_HOME", ".cache")}, nil
}

// Profiles is where the user's own named profiles are.
func (d Dirs) Profiles() string { return filepath.Join(d.Config, "profiles") }

// Images is the cache of unpacked container images.
func (d Dirs) Images() string { return filepath.Join(d.Cache, "images") }

// Audit is the audit log, with its key.
func (d Dirs) Audit() string { return filepath.Join(d.State, "audit") }

// Path makes a path as the user wrote it absolute. ~ is the home directory, and a relative path starts at base.
func (d Dirs) Path(path, base string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path)+"/", "~/"); ok {
		return filepath.Join(d.Home, rest)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if path != "" && os.IsPathSeparator(path[0]) { // on Windows, from the top of the current drive
		return filepath.Join(filepath.VolumeName(base), path)
	}
	return filepath.Join(base, path)
}

// File is config.toml. Flags override it.
type File struct {
	Version      int    `toml:"version"`
	Profile      string `toml:"profile"`
	Backend      string `toml:"backend"`
	Workspace    string `toml:"workspace"`
	CgroupParent string `toml:"cgroup_parent"`
	Jobs         Jobs   `toml:"jobs"`
	Undo         Undo   `toml:"undo"`
	Audit        Audit  `toml:"audit"`
	Alerts       Alerts `toml:"alerts"`
}

// Audit sets up the audit log. A zero field means the default.
type Audit struct {
	Enabled   *bool             `toml:"enabled"`
	Retention tomlfile.Duration `toml:"retention"`
	MaxOutput *int              `toml:"max_output"`
	Redact    []string          `toml:"redact"`
	Level     string            `toml:"level"` // one of AuditLevels
}

// AuditLevels are the values of Audit.Level, from the one that records most.
func AuditLevels() []string { return []string{"debug", "info", "warn", "error"} }

// Threshold is the place of the level in AuditLevels.
func (a Audit) Threshold() int { return slices.Index(AuditLevels(), cmp.Or(a.Level, "debug")) }

// On reports whether commands are recorded.
func (a Audit) On() bool { return a.Enabled == nil || *a.Enabled }

// OutputLimit is how many bytes of each stream a record keeps. It is negative for none.
func (a Audit) OutputLimit() int {
	if a.MaxOutput == nil {
		return 4096
	}
	return cmp.Or(*a.MaxOutput, -1)
}

// Weaker reports whether a would record less than b, keep it for less long, or hide other things in it.
func (a Audit) Weaker(b Audit) bool {
	shorter := a.Retention.Duration != 0 && (b.Retention.Duration == 0 || a.Retention.Duration < b.Retention.Duration)
	return b.On() && (!a.On() || shorter || a.Threshold() > b.Threshold() || a.OutputLimit() < b.OutputLimit() || !slices.Equal(a.Redact, b.Redact))
}

// Alerts says who is told of an alert, besides the viewer.
type Alerts struct {
	Enabled    *bool             `toml:"enabled"`
	Webhook    string            `toml:"webhook"`
	Desktop    bool              `toml:"desktop"`
	MaxPerHour int               `toml:"max_per_hour"`
	Retention  tomlfile.Duration `toml:"retention"`
}

// On reports whether alerts are raised.
func (a Alerts) On() bool { return a.Enabled == nil || *a.Enabled }

// Weaker reports whether a would raise none where b does, keep them for less long, or send them elsewhere.
func (a Alerts) Weaker(b Alerts) bool {
	const week = 7 * 24 * time.Hour
	return a.Webhook != b.Webhook || (b.On() && !a.On()) || cmp.Or(a.Retention.Duration, week) < cmp.Or(b.Retention.Duration, week)
}

// Jobs are the limits on a server's jobs and on what is kept of them. A zero field means the default.
type Jobs struct {
	MaxRunning   int                `toml:"max_running"`
	IdleTimeout  *tomlfile.Duration `toml:"idle_timeout"`
	OutputPerJob tomlfile.Size      `toml:"output_per_job"`
	OutputTotal  tomlfile.Size      `toml:"output_total"`
	KeepFor      tomlfile.Duration  `toml:"keep_for"`
	KeepJobs     int                `toml:"keep_jobs"`
}

// Undo bounds each workspace's checkpoints. A zero field means the default.
type Undo struct {
	MaxSize     tomlfile.Size     `toml:"max_size"`
	MaxFileSize tomlfile.Size     `toml:"max_file_size"`
	KeepFor     tomlfile.Duration `toml:"keep_for"`
}

// Load reads config.toml, which need not exist.
func Load(dirs Dirs) (File, error) {
	var f File
	path := filepath.Join(dirs.Config, "config.toml")
	if err := tomlfile.Read(path, &f); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return File{}, err
	}
	if f.Jobs.MaxRunning < 0 || f.Jobs.KeepJobs < 0 {
		return File{}, fmt.Errorf("%s: a count under [jobs] is negative; give one above zero", path)
	}
	if f.Audit.Threshold() < 0 {
		return File{}, fmt.Errorf("%s: the level under [audit] is %q; use one of %s", path, f.Audit.Level, strings.Join(AuditLevels(), ", "))
	}
	// Relative to this file, never to the current directory, where a sandbox can write.
	if strings.Contains(filepath.ToSlash(f.Profile), "/") || strings.HasSuffix(f.Profile, ".toml") {
		f.Profile = dirs.Path(f.Profile, dirs.Config)
	}
	if f.Workspace != "" {
		f.Workspace = dirs.Path(f.Workspace, dirs.Config)
	}
	return f, tomlfile.CheckVersion(path, f.Version)
}
