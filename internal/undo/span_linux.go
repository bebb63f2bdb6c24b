package undo

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// netChange is what the selected steps did to one path, taken together.
type netChange struct {
	change
	// tangled says that someone else changed the path between two of those steps.
	tangled bool
	// changedSince says that someone else has changed it after the latest.
	changedSince bool
	// step is the number of the latest.
	step int64
}

// span is the part of history that a selection names.
type span struct {
	selection Selection
	jobs      []*record
	changes   map[string]*netChange
	// movedOn holds the git directories in which something has changed since, or outside the selected paths.
	movedOn map[string]bool
}

// readSpan resolves a selection and reads its steps. The caller holds the lock.
func (s *Store) readSpan(selection Selection) (*span, error) {
	selection.Paths = s.ownPaths(selection.Paths)
	steps, err := s.readTimeline()
	if err != nil {
		return nil, err
	}
	if selection.Job != "" {
		selection.Job, err = steps.resolve(selection.Job)
	} else if selection.After.IsZero() {
		selection, err = s.latest(steps, selection)
	}
	if err != nil {
		return nil, err
	}
	selects := steps.selects(selection)
	first := slices.IndexFunc(steps, selects)
	switch {
	case first < 0 && selection.Job != "":
		return nil, fmt.Errorf("%w: %.64q", ErrUnknownJob, selection.Job)
	case first < 0:
		return nil, ErrNothing
	}
	sp := &span{selection: selection, changes: map[string]*netChange{}, movedOn: map[string]bool{}}
	for _, step := range steps[first:] {
		list, err := s.readStep(step)
		switch {
		case err != nil:
			return nil, err
		case step.owner.Interrupted && step.owner.Undoes != nil && step.owner.Undoes.sameJobs(selection):
			sp.addHalfDone(list)
		case selects(step):
			sp.add(step, list)
		default:
			sp.addOthers(list)
		}
	}
	return sp, nil
}

func (s Selection) sameJobs(other Selection) bool {
	return s.Job == other.Job && s.Since == other.Since && s.After.Equal(other.After)
}

// latest names the last job that changed anything at the selection's paths. If that is an undo which was interrupted, it
// returns the undo's own selection, so that asking again finishes it.
func (s *Store) latest(steps timeline, selection Selection) (Selection, error) {
	last, err := s.latestStep(steps, selection)
	if err != nil {
		return selection, err
	}
	job := last.owner
	if job.Undoes != nil && job.Interrupted {
		resumed := *job.Undoes
		resumed.Force = resumed.Force || selection.Force
		if len(selection.Paths) > 0 {
			resumed.Paths = selection.Paths
		}
		return resumed, nil
	}
	if job.Running && job.Parent == "" {
		return selection, fmt.Errorf("job %s made the latest changes and %w", job.ID, ErrRunning)
	}
	selection.Job = job.ID
	return selection, nil
}

// latestStep returns the last step in which a job changed anything at the selection's paths.
func (s *Store) latestStep(steps timeline, selection Selection) (step, error) {
	for _, step := range slices.Backward(steps) {
		if origin := step.owner.Origin; origin == Between || selection.Only != "" && origin != selection.Only {
			continue
		}
		list, err := s.readStep(step)
		if err != nil || slices.ContainsFunc(list, func(c change) bool { return selection.covers(c.path) && c.matters() }) {
			return step, err
		}
	}
	if len(selection.Paths) > 0 {
		return step{}, ErrUntouched
	}
	return step{}, ErrNothing
}

// matters is false for the by-products that a command which only looks at things can leave.
func (c *change) matters() bool {
	return c.new.skipped != ignoredDirectory || c.old.exists() && c.old.skipped != ignoredDirectory || c.losesUnkept()
}

func (s Selection) covers(p string) bool {
	return len(s.Paths) == 0 || slices.ContainsFunc(s.Paths, func(chosen string) bool { return within(p, chosen) })
}

// leadsTo says whether p is a directory on the way to a selected path.
func (s Selection) leadsTo(p string) bool {
	return slices.ContainsFunc(s.Paths, func(chosen string) bool { return within(chosen, p) })
}

func (sp *span) add(st step, list []change) {
	if !slices.Contains(sp.jobs, st.owner) {
		sp.jobs = append(sp.jobs, st.owner)
	}
	for _, c := range list {
		net := sp.changes[c.path]
		if net == nil {
			sp.changes[c.path] = &netChange{change: c, step: st.number}
			continue
		}
		net.tangled = net.tangled || net.changedSince && !sameVersion(&net.new, &c.old)
		net.new, net.step, net.changedSince = c.new, st.number, false
	}
}

func (sp *span) addOthers(list []change) {
	for _, c := range list {
		if net := sp.changes[c.path]; net != nil {
			net.changedSince = true
		}
		sp.movedOn[gitDirOf(c.path)] = true
	}
}

// addHalfDone takes the step of an interrupted undo of the same jobs. The states that it passes through are no conflicts: a
// path that is gone or a directory on its way to becoming something else, and a directory that is open to its owner.
func (sp *span) addHalfDone(list []change) {
	for _, c := range list {
		net := sp.changes[c.path]
		switch {
		case net != nil && (c.new.isDir() || !c.new.exists()):
			net.new = c.new
		case net == nil && c.old.isDir() && c.new.mode == c.old.mode|0o700:
			sp.changes[c.path] = &netChange{change: c}
		}
	}
}

// selected returns the net changes at the selection's paths, each directory before its contents.
func (sp *span) selected() (list []*netChange) {
	for _, p := range slices.SortedFunc(maps.Keys(sp.changes), comparePaths) {
		net := sp.changes[p]
		onTheWay := net.old.isDir() && !net.new.isDir() && sp.selection.leadsTo(p)
		if (sp.selection.covers(p) || onTheWay) && (net.losesUnkept() || !sameVersion(&net.old, &net.new)) {
			list = append(list, net)
		}
	}
	return list
}

// notes says why the span may hold more or less than its jobs did.
func (sp *span) notes(forgotten int64) (notes []string) {
	for _, job := range sp.jobs {
		if job.Interrupted && job.Undoes == nil {
			notes = append(notes, fmt.Sprintf("the end of job %s was not seen, so edits made after it may count as its own", job.ID))
		}
		if job.From < forgotten {
			notes = append(notes, fmt.Sprintf("the oldest changes of job %s are no longer kept", job.ID))
		}
		alsoSelected := slices.ContainsFunc(sp.jobs, func(other *record) bool { return other.ID == job.overlaps })
		if job.overlaps != "" && !alsoSelected {
			notes = append(notes, fmt.Sprintf("job %s ran at the same time as %s; what changed meanwhile counts as the shorter one's", job.ID, job.overlaps))
		}
	}
	return notes
}

func (sp *span) describe(shown func(path string) string) string {
	words := []string{"undo"}
	switch s := sp.selection; {
	case s.Job == "":
		words = append(words, "--since", sp.jobs[0].ID)
	case s.Since:
		words = append(words, "--since", s.Job)
	default:
		words = append(words, s.Job)
	}
	for _, p := range sp.selection.Paths {
		words = append(words, shown(p))
	}
	return strings.Join(words, " ")
}
