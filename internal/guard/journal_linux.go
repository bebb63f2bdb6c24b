package guard

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/git"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// journal is a sandbox's ledger on disk, for the next start if the server is killed. Its server holds a lock on it, and
// removes it once the sandbox is closed and repaired. The first byte says whether commands may be running, and JSON follows.
// A nil journal keeps nothing.
type journal struct {
	file     *os.File
	path     string
	state    byte
	outdated bool
	will     wire.Will
	// bequeathed is the will that the init has.
	bequeathed wire.Will
}

const (
	busy byte = 'b'
	idle byte = 'i'

	journalVersion = 1
	// A busy journal is written at every tick. If the init left no testament, the sandbox is taken to have ended by
	// heartbeatMargin after the last of those.
	heartbeatMargin = 5 * time.Second
)

type journalRecord struct {
	Version int
	Scope   judge.Scope
	// Outside says that commands could write the repository outside the workspace.
	Outside bool
	Opened  int64
	Will    wire.Will
	ByName  bool
	Sealed  []sealedRecord
	Files   []fileRecord
}

type sealedRecord struct {
	Path string
	Dir  bool
	ID   mounts.FileID
}

// fileRecord has bytes, since JSON's strings cannot hold what is not UTF-8.
type fileRecord struct {
	Path, Text []byte
	Mode       fs.FileMode
	Stamp      held.Stamp
	Unread     bool `json:",omitempty"`
}

func journalsDir(store held.Store) string { return filepath.Join(store.Dir(), "sandboxes") }

func (g *Guard) openJournal() {
	name := rand.Text()
	g.journal = &journal{path: filepath.Join(journalsDir(g.store), name), state: idle, outdated: true}
	if g.setup.PrivateDir != "" {
		g.journal.will = wire.Will{Path: filepath.Join(g.setup.PrivateDir, "ended-"+name), Token: rand.Text()}
	}
	g.saveJournal()
}

func (j *journal) outdate(changed bool) {
	if j != nil && changed {
		j.outdated = true
	}
}

func (j *journal) mark(state byte) {
	if j != nil {
		j.state = state
		_, _ = j.file.WriteAt([]byte{state}, 0) // in place, so it needs no room; without a file, saveJournal has told
	}
}

func (g *Guard) saveJournal() {
	j := g.journal
	if j == nil || !j.outdated || g.closed && len(g.suspects) == 0 {
		return
	}
	j.outdated = false
	r := journalRecord{Version: journalVersion, Scope: g.scope, Outside: len(g.survey.roots) > 1, Opened: g.openedOnDisk, Will: j.will}
	r.ByName = g.sandbox.ByName
	for _, c := range g.covers.files {
		if c.sealed && !c.Hidden {
			r.Sealed = append(r.Sealed, sealedRecord{Path: c.Real, Dir: c.Dir, ID: c.ID})
		}
	}
	for path, e := range g.ledger {
		r.Files = append(r.Files, fileRecord{Path: []byte(path), Text: []byte(e.Text), Mode: e.Mode, Stamp: e.Stamp, Unread: e.Unread})
	}
	data, _ := json.Marshal(r) // plain data
	if err := j.replace(append([]byte{j.state}, data...)); err != nil {
		g.report.say("if Bulkhead is killed, what commands plant will not be repaired, since its journal cannot be written: %v", err)
	}
}

// replace puts a new file in place that is locked already, so that no one takes it for a dead server's.
func (j *journal) replace(data []byte) error {
	draft := j.path + ".new"
	file, err := os.OpenFile(draft, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(filepath.Dir(draft), 0o700) == nil {
		file, err = os.OpenFile(draft, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if err != nil {
		return err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX); err == nil {
		_, err = file.Write(data)
	}
	if err == nil {
		err = os.Rename(draft, j.path)
	}
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(draft))
	}
	_ = j.file.Close() // the old one, if any
	j.file = file
	return nil
}

// close leaves the journal for the next start, unless everything is repaired.
func (j *journal) close(repaired bool) {
	if j == nil {
		return
	}
	if repaired {
		_ = os.Remove(j.path)
	}
	if repaired && j.bequeathed.Path != "" {
		_, _ = held.Swap(j.will.Path, held.File{})
	}
	_ = j.file.Close()
}

// bequeath keeps the init's will up to date. It waits for the first tick, so that a short command does not pay for it.
func (g *Guard) bequeath() {
	j := g.journal
	if j == nil || j.will.Path == "" {
		return
	}
	will := j.will
	for _, c := range g.covers.files {
		if c.sealed && !c.Dir && !c.Hidden {
			will.Covered = append(will.Covered, c.Real)
		}
	}
	slices.Sort(will.Covered)
	if (j.bequeathed.Path == "" || !slices.Equal(will.Covered, j.bequeathed.Covered)) && g.sandbox.Init.Bequeath(will) == nil {
		j.bequeathed = will
	}
}

// Recover repairs what the sandboxes of servers that were killed have left in a workspace, and returns what to tell the
// user. Call it before anything reads the workspace's git settings.
func Recover(stateDir, workspaceDir string) (notices []string) {
	store := held.Open(stateDir, workspaceDir)
	entries, _ := os.ReadDir(journalsDir(store)) // absent until a sandbox has opened
	for _, entry := range entries {
		path := filepath.Join(journalsDir(store), entry.Name())
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			notices = append(notices, recoverFrom(store, file)...)
		}
		_ = file.Close()
	}
	return notices
}

func recoverFrom(store held.Store, file *os.File) (notices []string) {
	info, err := file.Stat()
	named, _ := os.Stat(file.Name())
	if err != nil || !os.SameFile(info, named) {
		return nil // its server has replaced or removed it since it was opened
	}
	if strings.HasSuffix(file.Name(), ".new") {
		if time.Since(info.ModTime()) > time.Minute { // a newer one may be about to be locked
			_ = os.Remove(file.Name())
		}
		return nil
	}
	data, _ := os.ReadFile(file.Name())
	var r journalRecord
	if len(data) == 0 || json.Unmarshal(data[1:], &r) != nil {
		_ = os.Remove(file.Name())
		return []string{"an earlier Bulkhead ended abruptly and its journal is damaged; check git's hooks and settings, and those of editors and agents"}
	}
	if r.Version != journalVersion {
		return nil // a later release wrote it, and will see to it
	}
	if data[0] == busy {
		g := restoreGuard(store, r)
		g.sandbox.Tell = func(event Event) { notices = append(notices, "after an earlier Bulkhead was killed: "+event.Text) }
		g.repairAfterCrash(r, awaitTestament(r.Will, info.ModTime()), info.ModTime())
		if len(g.suspects) > 0 {
			return notices
		}
	}
	_ = os.Remove(file.Name())
	if r.Will.Path != "" {
		_, _ = held.Swap(r.Will.Path, held.File{})
	}
	return notices
}

func restoreGuard(store held.Store, r journalRecord) *Guard {
	g := newGuard(r.Scope, store)
	g.repairs, g.closed, g.idle, g.openedOnDisk = true, true, false, r.Opened
	g.sandbox = Sandbox{Mounts: true}
	g.setup.Protection = r.Scope
	if !r.Outside {
		g.survey.roots = g.survey.roots[:1]
	}
	j := g.judge()
	for _, f := range r.Files {
		version := judge.Version{Mode: f.Mode, Text: string(f.Text), Unread: f.Unread}
		g.enter(j, string(f.Path), held.File{Version: version, Stamp: f.Stamp, Recent: true})
	}
	return g
}

// awaitTestament returns what the dead server's init left. Just after the server's death it is still ending the commands.
func awaitTestament(will wire.Will, lastBeat time.Time) (testament wire.Testament) {
	const patience = 2 * time.Second
	for will.Path != "" {
		text, _ := git.ReadFile(will.Path)
		if json.Unmarshal([]byte(text), &testament) == nil && testament.Token == will.Token {
			return testament
		}
		if time.Since(lastBeat).Abs() > patience {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return wire.Testament{}
}

// repairAfterCrash takes for the host's what a mount kept from commands, and what changed after they had ended.
func (g *Guard) repairAfterCrash(r journalRecord, testament wire.Testament, lastBeat time.Time) {
	ended := lastBeat.Add(heartbeatMargin)
	if !testament.Ended.IsZero() {
		ended = testament.Ended
	}
	intact := map[string]bool{}
	for _, c := range r.Sealed {
		intact[c.Path] = r.ByName || slices.Contains(testament.Intact, c.Path)
		g.covers.files[c.Path] = &cover{Match: mounts.Match{Path: c.Path, Real: c.Path, Dir: c.Dir, ID: c.ID}, handle: -1, sealed: c.Dir}
	}
	found := g.find()
	j := g.judge()
	hosts := findings{}
	for path, now := range found {
		// Git copies a planted setting into each later version of a config, so a late change proves nothing there.
		kind, _ := j.Kind(path, now.Mode)
		if intact[path] || now.Stamp.Changed > ended.UnixNano() && (kind != judge.Config || bornAfter(filepath.Dir(path), ended)) {
			hosts[path] = now
			delete(found, path)
		}
	}
	g.acceptFromHost(hosts)
	for _, path := range slices.Backward(g.sort(found, nil, closing)) {
		if changedAfter(filepath.Dir(path), g.scope.Workspace, ended) && found[path].Stamp.Changed < r.Opened {
			delete(g.suspects, path) // an old file, which a person has moved here since
		} else {
			g.repairFile(path, found[path])
		}
	}
	g.report.named, g.report.removed = nil, nil
	g.flush()
}

func bornAfter(path string, moment time.Time) bool {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st)
	return err == nil && st.Mask&unix.STATX_BTIME != 0 && time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).After(moment)
}

// changedAfter reports whether dir, or a directory between it and top, changed after a moment.
func changedAfter(dir, top string, moment time.Time) bool {
	for ; len(dir) > len(top); dir = filepath.Dir(dir) {
		if held.StampAt(dir).Changed > moment.UnixNano() {
			return true
		}
	}
	return false
}
