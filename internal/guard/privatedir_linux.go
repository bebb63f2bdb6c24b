package guard

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"bulkhead/internal/guard/held"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
)

// privateDir is a writable copy of a protected directory that git tracks, such as .vscode, mounted over the host's. A
// checkout or a rebase can then change it, and the repository stays coherent inside. The host's directory stays as it is,
// and each difference is a held change. All sandboxes of a workspace share one copy.
type privateDir struct {
	host, copy, notes string
	attached          bool
	manifest          manifest
	// seen holds the stamp of every file and directory on both sides when they were last compared, and store the held store's.
	seen  map[string]held.Stamp
	store held.Stamp
	// tree follows a large copy in a lasting sandbox.
	tree *watch.Tree
	mark watch.Mark
}

// manifest is what the two sides held when they were last compared, by key.
type manifest struct {
	Version int
	Files   map[string]fileState
}

type fileState struct {
	// Base is the digest of the host's version.
	Base string
	// Held says that the copy's version differed, and was held. Mine is its digest.
	Held bool
	Mine string
}

// key encodes a name, which need not be UTF-8, for JSON.
func key(name string) string { return base64.StdEncoding.EncodeToString([]byte(name)) }

// A larger directory is left writable, with repair as its only defence.
const (
	maxPrivateFiles = 2000
	maxPrivateBytes = 16 << 20
)

var errTooLarge = errors.New("it is too large")

func (g *Guard) addPrivateDir(host string) {
	dir := &privateDir{host: host}
	dir.copy, dir.notes = g.setup.PrivatePaths(host)
	if g.compareDir(dir) == nil {
		g.dirs[host] = dir
	}
}

func (d *privateDir) plan(grants mounts.Plan) mounts.Plan {
	return mounts.Plan{{Kind: mounts.Bind, Source: d.copy, Target: insidePath(grants, d.host), Writable: true, Dir: true}}
}

// attachDir mounts the copy. If the sandbox cannot, commands write the host's directory, which is in the ledger.
func (g *Guard) attachDir(dir *privateDir) {
	rule := mounts.Rule{Pattern: mounts.Quote(dir.host)}
	match, exists := rule.At(dir.host)
	if !exists || !g.sandbox.Mounts || g.sandbox.ByName || g.sandbox.Init.Cover(dir.plan(g.grants)) != nil {
		delete(g.dirs, dir.host)
		return
	}
	dir.attached = true
	g.covers.rules = append(g.covers.rules, rule)
	g.covers.remember(&cover{Match: match, mounted: true, sealed: true})
}

func (d *privateDir) follow() {
	const fewEntries = 32
	if d.tree == nil && len(d.seen) > fewEntries {
		d.tree, _ = watch.Open(d.copy) // without one, every entry gets an lstat
	}
}

func (d *privateDir) close() {
	if d.tree != nil {
		_ = d.tree.Close() // nothing was written
	}
}

// syncDir compares the two sides, if either may have changed.
func (g *Guard) syncDir(d *privateDir) {
	if c := g.covers.files[d.host]; c == nil || c.ID != held.StampAt(d.host).ID {
		return // the host has removed or replaced it, and the copy is not mounted
	}
	changed := g.store.Stamp() != d.store
	quiet := false
	if d.tree != nil {
		touched := d.tree.Touched(d.mark)
		d.mark = touched.Now
		quiet = !g.workspaceTouched && len(touched.Paths)+len(touched.Unwatched) == 0
	}
	for path, stamp := range d.seen {
		if changed || quiet {
			break
		}
		changed = held.StampAt(path) != stamp
	}
	if !changed {
		return
	}
	if err := g.compareDir(d); err != nil {
		g.report.say("the sandbox's copy of %s could not be compared with the host's, which stays as it is: %v", d.host, err)
	}
}

// compareDir passes the host's changes to the copy, and holds the copy's.
func (g *Guard) compareDir(d *privateDir) error {
	if err := g.lockStore(); err != nil {
		return err
	}
	d.manifest = readNotes[manifest](d.notes)
	if !held.Look(d.copy).Mode.IsDir() || d.manifest.Version == 0 {
		d.manifest = manifest{}
		if err := errors.Join(os.RemoveAll(d.copy), os.Mkdir(d.copy, 0o755)); err != nil {
			return err
		}
	}
	d.seen = map[string]held.Stamp{}
	hosts, err := d.read(d.host)
	if err != nil {
		return err
	}
	mine, err := d.read(d.copy)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(hosts)), func(file held.File) bool { return file.Unread }) {
		return errTooLarge
	}
	names := slices.Concat(slices.Collect(maps.Keys(hosts)), slices.Collect(maps.Keys(mine)))
	for encoded := range d.manifest.Files {
		name, _ := base64.StdEncoding.DecodeString(encoded)
		names = append(names, string(name))
	}
	fresh := manifest{Version: notesVersion, Files: map[string]fileState{}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		state, failed := g.compareFile(d, name, hosts[name], mine[name])
		if err = errors.Join(err, failed); state != (fileState{}) {
			fresh.Files[key(name)] = state
		}
	}
	if d.manifest.Version == 0 || !maps.Equal(fresh.Files, d.manifest.Files) {
		err = errors.Join(err, writeNotes(d.notes, fresh))
	}
	d.manifest, d.store = fresh, g.store.Stamp()
	return err
}

func (g *Guard) compareFile(d *privateDir, name string, host, mine held.File) (fileState, error) {
	path, copied := filepath.Join(d.host, name), filepath.Join(d.copy, name)
	before := d.manifest.Files[key(name)]
	now := fileState{Base: host.Digest()}
	if _, suspect := g.suspects[path]; suspect {
		return before, nil
	}
	if mine.Same(host) {
		if before.Held {
			return now, g.store.Drop(path)
		}
		return now, nil
	}
	known := before.Base
	if before.Held {
		known = before.Mine
	}
	commandChanged := mine.Digest() != known
	_, stillHeld := g.store.Get(path)
	var err error
	if commandChanged {
		_, reason := g.judge().Kind(path, 0)
		if err = g.hold(held.Item{Path: path, Reason: reason, File: mine, Base: before.Base}, copied); err == nil {
			g.report.private = append(g.report.private, path)
		}
	}
	if now.Base == before.Base && (commandChanged || before.Held && stillHeld) {
		now.Held, now.Mine = true, mine.Digest()
		return now, err
	}
	// The host has changed the file, or a person has discarded the change. What is held stays so, as a conflict.
	if failed := putCopy(copied, host); failed != nil {
		return fileState{Base: now.Base, Held: true, Mine: mine.Digest()}, errors.Join(err, failed)
	}
	return now, err
}

func putCopy(path string, file held.File) error {
	if file.Exists() {
		if err := held.MakeParents(path); err != nil {
			return err
		}
	}
	_, err := swap(path, file)
	return err
}

// read returns the files and links below top, by their relative names, and notes their stamps.
func (d *privateDir) read(top string) (map[string]held.File, error) {
	files := map[string]held.File{}
	size := 0
	var visit func(name string) error
	visit = func(name string) error {
		path := filepath.Join(top, name)
		file := held.Look(path)
		if d.seen[path] = file.Stamp; file.Recent {
			d.seen[path] = held.Stamp{Size: -1} // so that the next look reads it again
		}
		if size += len(file.Text); size > maxPrivateBytes || len(d.seen) > 2*maxPrivateFiles {
			return errTooLarge
		}
		if !file.Mode.IsDir() {
			if file.Exists() && file.Mode&fs.ModeIrregular == 0 {
				files[name] = file
			}
			return nil
		}
		entries, _, err := readDirectory(path)
		for _, entry := range entries {
			if err == nil {
				err = visit(filepath.Join(name, entry.Name()))
			}
		}
		return err
	}
	return files, visit(".")
}
