package git

import (
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// MaxConfig is the size of the largest config that is read.
const MaxConfig = 4 << 20

// openRegular opens a file that a sandbox may have replaced with a FIFO or a device.
func openRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return f, nil
}

// ReadFile reads a regular file of at most MaxConfig bytes.
func ReadFile(path string) (string, error) {
	f, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxConfig+1))
	if len(data) > MaxConfig {
		return "", fmt.Errorf("%s is larger than %d MiB", path, MaxConfig>>20)
	}
	return string(data), err
}

// Config is one config file.
type Config struct {
	Path     string
	Text     string
	Settings []Setting
	// Err says why the file could not be read, or not to its end.
	Err error
}

// ReadConfig reads one config file, and none that it includes.
func ReadConfig(path string) Config {
	c := Config{Path: path}
	if c.Text, c.Err = ReadFile(path); c.Err == nil {
		c.Settings, c.Err = Parse(c.Text)
	}
	return c
}

// HoldsLogin reports whether any of the config, its comments included, is or shows a login.
func (c Config) HoldsLogin() bool {
	return HoldsLogin(c.Text) || !slices.Equal(WithoutLogins(c.Settings), c.Settings)
}

// ReadConfigs reads a config and then each one that it includes, whatever the include's condition: a condition that
// fails now may hold on another branch, or in a submodule. Files that are absent are in the list, with their Err.
func ReadConfigs(path, home string) []Config {
	const mostIncludes = 128
	configs := []Config{ReadConfig(path)}
	seen := map[string]bool{path: true}
	for i := 0; i < len(configs); i++ {
		for _, setting := range configs[i].Settings {
			if !setting.Includes() {
				continue
			}
			included := ExpandPath(setting.Value, home, filepath.Dir(configs[i].Path))
			if !seen[included] && len(configs) <= mostIncludes {
				seen[included] = true
				configs = append(configs, ReadConfig(included))
			}
		}
	}
	return configs
}

// ExpandPath makes a path in a setting absolute. A relative one starts at base.
func ExpandPath(path, home, base string) string {
	if rest, tilde := strings.CutPrefix(path, "~"); tilde {
		name, rest, _ := strings.Cut(rest, "/")
		if name == "" {
			return joinThroughLinks(home, rest)
		}
		if account, err := user.Lookup(name); err == nil {
			return joinThroughLinks(account.HomeDir, rest)
		}
	}
	if filepath.IsAbs(path) {
		return joinThroughLinks("/", path)
	}
	return joinThroughLinks(base, path)
}

// joinThroughLinks joins as the kernel does, for which ".." after a link is the parent of the link's target.
func joinThroughLinks(base, path string) string {
	for part := range strings.SplitSeq(path, "/") {
		if part == ".." {
			if resolved, err := filepath.EvalSymlinks(base); err == nil {
				base = resolved
			}
		}
		base = filepath.Join(base, part)
	}
	return base
}
