// Package clean finds what Bulkhead has stored, says how much disk it takes, and removes what is no longer needed.
package clean

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/changes"
	"bulkhead/internal/config"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/platform"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/internal/workspace"
)

// Kind is a kind of stored thing.
type Kind string

// The kinds.
const (
	Homes       Kind = "homes"
	Checkpoints Kind = "checkpoints"
	Images      Kind = "images"
	Output      Kind = "output"
	Pending     Kind = "pending"
	Audit       Kind = "audit"
)

// forgotten is how long a private home may go unused when nothing says whose it is.
const forgotten = 30 * 24 * time.Hour

// Item is one thing on disk.
type Item struct {
	Kind Kind   `json:"kind"`
	Path string `json:"path"`
	// Workspace is the one that it belongs to, if that is known.
	Workspace string `json:"workspace,omitempty"`
	Bytes     int64  `json:"bytes"`
	// Free says that it is to be removed.
	Free bool `json:"free"`

	remove func() error
}

// Options say what to free beyond what nothing needs any more. The audit log is never freed.
type Options struct {
	Dirs config.Dirs
	// CheckpointAge is how long checkpoints are kept. Zero means the default.
	CheckpointAge time.Duration
	// Homes, Checkpoints, Images and Output free all of their kind.
	Homes, Checkpoints, Images, Output bool
	// Pending frees the pending changes of workspaces that are gone.
	Pending bool
}

// Find lists what is stored, and marks what would be freed. It changes nothing.
func Find(o Options) []Item {
	records := recordDirs(o.Dirs)
	items := append(findCheckpoints(o, records), findPending(o)...)
	known := map[string]string{}
	for _, item := range items {
		known[workspace.Key(item.Workspace)] = item.Workspace
	}
	for _, dir := range records {
		// A damaged log names fewer workspaces, whose homes then go by their age.
		_ = audit.Scan(filepath.Join(dir, "audit"), audit.Filter{}, func(r audit.Record) error {
			known[workspace.Key(r.Workspace)] = r.Workspace
			return nil
		})
		jobs := filepath.Join(dir, "jobs")
		items = append(items,
			Item{Kind: Audit, Path: filepath.Join(dir, "audit")},
			Item{Kind: Output, Path: filepath.Join(jobs, "output"), Free: o.Output, remove: func() error { return removeOutput(jobs) }})
	}
	items = append(items, findHomes(o, known)...)
	images := o.Dirs.Images()
	items = append(items, Item{Kind: Images, Path: images, Free: o.Images, remove: func() error { return platform.RemoveTree(images) }})

	var present []Item
	for _, item := range items {
		if _, err := os.Lstat(item.Path); err == nil {
			item.Bytes = diskUse(item.Path)
			present = append(present, item)
		}
	}
	return present
}

// Remove removes the items that are marked, and returns how much disk they took. It goes on past one that fails.
func Remove(items []Item) (freed int64, err error) {
	for _, item := range items {
		if item.Free {
			err = errors.Join(err, item.remove())
			freed += max(0, item.Bytes-diskUse(item.Path))
		}
	}
	return freed, err
}

// recordDirs returns the state directory, and those of a shared server's tenants.
func recordDirs(dirs config.Dirs) []string {
	found := []string{dirs.State}
	tenants, _ := os.ReadDir(filepath.Join(dirs.State, "tenants")) // most users have none
	for _, tenant := range tenants {
		found = append(found, filepath.Join(dirs.State, "tenants", tenant.Name()))
	}
	return found
}

// isGone is false in doubt, as for a workspace behind a directory that cannot be read.
func isGone(dir string) bool {
	_, err := os.Stat(dir)
	return dir != "" && errors.Is(err, fs.ErrNotExist)
}

func findCheckpoints(o Options, records []string) (items []Item) {
	for _, dir := range records {
		for _, kept := range undo.Stores(tracking.CheckpointsDir(dir)) {
			expired := time.Since(kept.LastUsed) > cmp.Or(o.CheckpointAge, undo.DefaultMaxAge)
			items = append(items, Item{
				Kind: Checkpoints, Path: kept.Dir, Workspace: kept.Workspace,
				Free:   !kept.InUse && (o.Checkpoints || expired || isGone(kept.Workspace)),
				remove: func() error { return undo.Remove(kept.Dir) },
			})
		}
	}
	return items
}

func findPending(o Options) (items []Item) {
	for _, area := range changes.Areas(o.Dirs.State) {
		items = append(items, Item{
			Kind: Pending, Path: area.Dir, Workspace: area.Workspace,
			Free:   isGone(area.Workspace) && (o.Pending || !area.Pending),
			remove: func() error { return changes.Remove(area.Dir) },
		})
	}
	return items
}

// findHomes goes by known, from keys to workspaces, since a home is named by a hash and a sandbox can write all that is in it.
func findHomes(o Options, known map[string]string) (items []Item) {
	dir := filepath.Join(o.Dirs.Cache, "homes")
	homes, _ := os.ReadDir(dir) // there is none before the first command
	for _, home := range homes {
		if !home.IsDir() {
			continue
		}
		key, _, _ := strings.Cut(home.Name(), "-")
		path := filepath.Join(dir, home.Name())
		item := Item{Kind: Homes, Path: path, Workspace: known[key], remove: func() error { return removeHome(o.Dirs, home.Name()) }}
		item.Free = o.Homes || isGone(item.Workspace) || item.Workspace == "" && time.Since(lastChange(path)) > forgotten
		items = append(items, item)
	}
	return items
}

// removeHome also takes the list of the home's mount points, and the copies of git's settings that go with it.
func removeHome(dirs config.Dirs, name string) (err error) {
	for _, path := range []string{"homes/" + name, "homes/" + name + ".mounts", "git/" + name} {
		err = errors.Join(err, platform.RemoveTree(filepath.Join(dirs.Cache, path)))
	}
	return err
}

func removeOutput(dir string) error {
	// The quota is the server's to enforce, from its own settings.
	jobs, err := store.Open(dir, store.Quota{MaxJobs: math.MaxInt32, TotalBytes: math.MaxInt64, MaxAge: math.MaxInt64})
	if err != nil {
		return err
	}
	jobs.Evict(math.MaxInt64)
	return jobs.Close()
}

// eachFile passes over what cannot be read, and follows no link.
func eachFile(dir string, visit func(fs.FileInfo)) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil {
			if info, err := entry.Info(); err == nil {
				visit(info)
			}
		}
		return nil
	})
}

func diskUse(dir string) (bytes int64) {
	eachFile(dir, func(info fs.FileInfo) { bytes += platform.DiskUse(info) })
	return bytes
}

func lastChange(dir string) (last time.Time) {
	eachFile(dir, func(info fs.FileInfo) {
		if info.ModTime().After(last) {
			last = info.ModTime()
		}
	})
	return last
}
