package undo

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/changes"
	"bulkhead/internal/git"
)

// List returns the latest jobs that changed something, newest first, and how many there are in all.
func (s *Store) List(ctx context.Context, limit int) (list []Listed, total int, err error) {
	err = s.reading(ctx, func() error {
		steps, err := s.readTimeline()
		if err != nil {
			return err
		}
		jobs := steps.jobs()
		total = len(jobs)
		spans := map[*record]*span{}
		for _, job := range jobs[max(0, total-limit):] {
			spans[job] = &span{changes: map[string]*netChange{}}
		}
		for _, step := range steps {
			if sp := spans[step.owner]; sp != nil {
				changed, err := s.readStep(step)
				if err != nil && !errors.Is(err, errDamaged) {
					return err
				}
				sp.add(step, changed)
			}
		}
		for _, job := range slices.Backward(jobs[max(0, total-limit):]) {
			list = append(list, Listed{Job: job.Job, Changes: s.shownChanges(spans[job].public())})
		}
		return nil
	})
	if errors.Is(err, ErrNothing) {
		err = nil
	}
	return list, total, err
}

func (sp *span) public() []changes.Change {
	list := []changes.Change{}
	for _, net := range sp.selected() {
		list = append(list, net.public())
	}
	return list
}

// peek gives look the history as it stands, with no new checkpoint. It does nothing if that cannot be had, since every
// later use of the store reports what goes wrong here.
func (s *Store) peek(ctx context.Context, look func(steps timeline, unread error)) {
	if !s.Exists() || s.acquire(ctx) != nil {
		return
	}
	defer s.release()
	_ = s.locked(ctx, func() error {
		look(s.readTimeline())
		return nil
	})
}

// Knows reports whether a job that changed something has an id that starts so.
func (s *Store) Knows(ctx context.Context, start string) (known bool) {
	s.peek(ctx, func(steps timeline, _ error) {
		_, unresolved := steps.resolve(start)
		known = !errors.Is(unresolved, ErrUnknownJob)
	})
	return known
}

// LastChange returns when the latest job that changed anything at the paths did so, or the zero time. No paths mean all.
func (s *Store) LastChange(ctx context.Context, paths []string) (when time.Time) {
	s.peek(ctx, func(steps timeline, unread error) {
		if unread != nil {
			return
		}
		if last, err := s.latestStep(steps, Selection{Paths: paths}); err == nil {
			when = time.UnixMicro(last.number)
		}
	})
	return when
}

// Changes returns the net changes of a selection, with the first of its jobs.
func (s *Store) Changes(ctx context.Context, selection Selection) (listed Listed, err error) {
	err = s.reading(ctx, func() error {
		sp, err := s.readSpan(selection)
		if err == nil && len(sp.jobs) > 0 {
			listed = Listed{Job: sp.jobs[0].Job, Changes: s.shownChanges(sp.public())}
		}
		return err
	})
	return listed, err
}

// Diff writes the net changes of a selection as a patch. A model may read it, so it leaves out the paths that hidden names,
// and the content of whatever a command could not have read.
func (s *Store) Diff(ctx context.Context, w io.Writer, selection Selection, hidden func(path string) bool) error {
	var selected []*netChange
	var source content
	err := s.reading(ctx, func() error {
		sp, err := s.readSpan(selection)
		if err != nil {
			return err
		}
		selected = sp.selected()
		// With a descriptor of its own, a slow reader such as a pager holds no lock.
		source.file, err = os.Open(s.path("content"))
		return err
	})
	if err != nil {
		return err
	}
	defer source.file.Close()
	var list []changes.Difference
	for _, net := range selected {
		if hidden(s.shown(net.path)) {
			continue
		}
		d := changes.Difference{Path: s.shown(net.path), Old: version(&source, &net.old), New: version(&source, &net.new)}
		for _, e := range []*entry{&net.old, &net.new} {
			switch {
			case within(net.path, outside):
				d.Withheld = "git's own"
			case e.skipped != kept:
				d.Withheld = "not kept (" + whySkipped(e.skipped, s.options.Limits) + ")"
			case e.isFile() && int(e.uid) != os.Geteuid() && e.mode&0o004 == 0:
				d.Withheld = "another user's"
			case e.isFile() && holdsGitLogin(&source, net.path, e):
				d.Withheld = "holding a login"
			}
		}
		list = append(list, d)
	}
	return changes.WritePatch(w, list)
}

func version(source *content, e *entry) changes.Version {
	return changes.Version{Mode: e.mode, Size: e.size, Read: func() ([]byte, error) {
		if !e.stored() {
			return nil, nil
		}
		return source.read(e)
	}}
}

// holdsGitLogin is for git's directories that have another name than .git, whose files no patch shows anyway.
func holdsGitLogin(source *content, p string, e *entry) bool {
	if name := path.Base(p); name != "config" && name != "config.worktree" && name != "FETCH_HEAD" {
		return false
	}
	if e.size > git.MaxConfig {
		return true
	}
	text, err := source.read(e)
	return err != nil || git.HoldsLogin(string(text)) || strings.Contains(strings.ToLower(string(text)), "extraheader")
}
