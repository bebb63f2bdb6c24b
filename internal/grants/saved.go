package grants

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pelletier/go-toml/v2"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/config"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/internal/tomlfile"
)

// file is grants.toml. It lies beside config.toml, where no sandbox can write.
type file struct {
	Version int `toml:"version"`
	// Workspaces holds, by a workspace's real path, the values of each flag.
	Workspaces map[string]map[Flag][]any `toml:"workspaces"`
}

const header = "# The grants of `bulkhead allow --save`, which rewrites this file and keeps no comments.\n"

// Path returns the file that holds the saved grants of every workspace.
func Path(dirs config.Dirs) string { return filepath.Join(dirs.Config, "grants.toml") }

// Saved returns the grants that are kept for a workspace.
func Saved(dirs config.Dirs, workspace string) ([]Grant, error) {
	f, err := read(dirs)
	if err != nil {
		return nil, err
	}
	return f.grantsOf(workspace, dirs)
}

// Save keeps grants for a workspace.
func Save(dirs config.Dirs, workspace string, more []Grant) error {
	return update(dirs, workspace, func(saved []Grant) []Grant {
		for _, grant := range more {
			if !slices.Contains(saved, grant) {
				saved = append(saved, grant)
			}
		}
		return saved
	})
}

// Forget undoes Save.
func Forget(dirs config.Dirs, workspace string, unwanted []Grant) error {
	return update(dirs, workspace, func(saved []Grant) []Grant {
		return slices.DeleteFunc(saved, func(grant Grant) bool { return slices.Contains(unwanted, grant) })
	})
}

func read(dirs config.Dirs) (file, error) {
	var f file
	if err := tomlfile.Read(Path(dirs), &f); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return file{}, err
	}
	return f, tomlfile.CheckVersion(Path(dirs), f.Version)
}

func (f file) grantsOf(workspace string, dirs config.Dirs) (list []Grant, err error) {
	for flag := range f.Workspaces[workspace] {
		if !slices.Contains(Flags(), flag) {
			return nil, fmt.Errorf("%s: unknown key %q for %s; use one of %s", Path(dirs), flag, workspace, Flags())
		}
	}
	for _, flag := range Flags() {
		for _, entry := range f.Workspaces[workspace][flag] {
			value := fmt.Sprint(entry)
			if (flag == Read || flag == Write) && value != "" {
				value = dirs.Path(value, workspace)
			}
			grant, err := New(flag, value)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", Path(dirs), err)
			}
			list = append(list, grant)
		}
	}
	return list, nil
}

func (f *file) set(workspace string, list []Grant) {
	values := map[Flag][]any{}
	for _, grant := range list {
		var value any = grant.Value
		if grant.Flag == HostPort || grant.Flag == Publish {
			value = grant.Port()
		}
		values[grant.Flag] = append(values[grant.Flag], value)
	}
	if f.Workspaces == nil {
		f.Workspaces = map[string]map[Flag][]any{}
	}
	f.Version = 1
	f.Workspaces[workspace] = values
	if len(values) == 0 {
		delete(f.Workspaces, workspace)
	}
}

func update(dirs config.Dirs, workspace string, edit func([]Grant) []Grant) error {
	held, err := lock(dirs.Config)
	if err != nil {
		return fmt.Errorf("save grants: %w; set XDG_CONFIG_HOME to a place that you can write", err)
	}
	defer held.Close()
	f, err := read(dirs)
	if err != nil {
		return err
	}
	saved, err := f.grantsOf(workspace, dirs)
	if err != nil {
		return err
	}
	f.set(workspace, edit(saved))
	text, err := toml.Marshal(f)
	if err == nil {
		// A file that no longer reads would stop every start, as a workspace whose name is not UTF-8 would make it.
		err = tomlfile.Decode("the saved text", text, new(file))
	}
	if err != nil {
		return fmt.Errorf("save grants for %q: %w", workspace, err)
	}
	// The file may be a link into the user's dotfiles, which must stay one.
	return atomicfile.WriteSynced(mounts.RealPath(Path(dirs)), append([]byte(header), text...), 0o600)
}

// lock keeps two servers that save at once from losing a grant.
func lock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	held, err := platform.OpenDirLock(dir)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		err := platform.Lock(held, platform.Exclusive)
		if err == nil {
			return held, nil
		}
		if !errors.Is(err, platform.ErrLocked) || time.Now().After(deadline) {
			return nil, errors.Join(err, held.Close())
		}
	}
}
