package viewer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/tracking"
)

// How much a page shows of one file's diff, of all of them, and how many paths.
const (
	maxFileDiff = 128 << 10
	maxDiff     = 2 << 20
	maxFiles    = 2000
)

// review is some changes as a person is shown them.
type review struct {
	Files []fileReview `json:"files"`
	Total int          `json:"total"` // how many there are, shown or not
	Notes []string     `json:"notes"`
	// Digest covers all of the changes, shown or not.
	Digest string `json:"digest"`
}

type fileReview struct {
	Change changes.Change `json:"change"`
	Diff   string         `json:"diff"`
	Binary bool           `json:"binary"`
	Cut    bool           `json:"cut"` // Diff is only the start
	Digest string         `json:"digest"`
}

func newReview(list []changes.Change, writePatch func(io.Writer) error) (review, error) {
	whole := sha256.New()
	sections := &changes.Sections{FileLimit: maxFileDiff, TotalLimit: maxDiff}
	_, _ = fmt.Fprint(whole, list)
	if len(list) > 0 {
		if err := writePatch(io.MultiWriter(whole, sections)); err != nil {
			return review{}, err
		}
	}
	shown := review{Files: []fileReview{}, Total: len(list), Notes: orEmpty(sections.Notes), Digest: fmt.Sprintf("%x", whole.Sum(nil))}
	// Git's own files can be thousands, and must not crowd out the ones that have a diff.
	lacksDiff := func(c changes.Change) int {
		if sections.Files[c.Path] == nil && len(list) > maxFiles {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(list, func(a, b changes.Change) int { return lacksDiff(a) - lacksDiff(b) })
	for _, change := range list[:min(len(list), maxFiles)] {
		file := fileReview{Change: change}
		own := sha256.New()
		_, _ = fmt.Fprint(own, change, change.OldMode, change.NewMode)
		if section := sections.Files[change.Path]; section != nil {
			file = fileReview{Change: change, Diff: string(section.Text), Binary: section.Binary, Cut: section.Cut}
			own.Write(section.Sum())
		}
		file.Digest = fmt.Sprintf("%x", own.Sum(nil))
		shown.Files = append(shown.Files, file)
	}
	return shown, nil
}

func (v *Viewer) reviewPending() (review, error) {
	list, err := v.tracker.Pending()
	if err != nil {
		return review{}, err
	}
	return newReview(list, func(w io.Writer) error { return v.tracker.Diff(w) })
}

func (v *Viewer) pending(*http.Request) (any, error) { return v.reviewPending() }

// choice is what a person acts on: one path as the page spells it, or else all. Digest is that of what they were shown.
type choice struct{ Path, Digest string }

// paths returns what the tracker is to be given, provided that the choice is still as the person saw it.
func (c choice) paths(now review) ([]string, error) {
	if c.Path == "" && c.Digest == now.Digest {
		return nil, nil
	}
	for _, file := range now.Files {
		// A directory stands for all below it, which its own digest does not cover.
		unchanged := c.Digest == now.Digest || c.Digest == file.Digest && !file.Change.Dir
		if changes.Legible(file.Change.Path) == c.Path && unchanged {
			return []string{file.Change.Path}, nil
		}
	}
	return nil, errors.New("the pending changes are no longer those that you were shown; look at them again")
}

// settle applies, merges or discards, and answers with sentences for the person.
func (v *Viewer) settle(r *http.Request) (any, error) {
	var chosen choice
	if err := decode(r, &chosen); err != nil {
		return nil, err
	}
	now, err := v.reviewPending()
	if err != nil {
		return nil, err
	}
	paths, err := chosen.paths(now)
	if err != nil {
		return nil, err
	}
	switch r.PathValue("verb") {
	case "apply":
		result, err := v.tracker.Apply(via, paths...)
		return describeApplied(result), err
	case "merge":
		results, err := v.tracker.Merge(via, paths...)
		notes := []string{}
		for _, result := range results {
			notes = append(notes, result.String())
		}
		return notes, err
	case "discard":
		return []string{"Discarded."}, v.tracker.Discard(via, paths...)
	}
	return nil, errors.New("changes can be applied, merged or discarded")
}

func describeApplied(result changes.Result) []string {
	notes := []string{fmt.Sprintf("Applied %d.", len(result.Applied))}
	if len(result.Held) > 0 {
		notes = append(notes, fmt.Sprintf("Held back %d, which stay pending.", len(result.Held)))
	}
	if len(result.Stripped) > 0 {
		notes = append(notes, fmt.Sprintf("%d landed without a setuid or setgid bit.", len(result.Stripped)))
	}
	return notes
}

// selection refuses all but the whole id of a job in this workspace, since the tracker would take the start of one too.
func (v *Viewer) selection(r *http.Request) (tracking.Selection, error) {
	id := r.PathValue("id")
	_, err := v.history.Receipt(id)
	return tracking.Selection{Job: id}, err
}

func (v *Viewer) jobChanges(r *http.Request) (any, error) {
	job, err := v.selection(r)
	if err != nil {
		return nil, err
	}
	list, err := v.tracker.JobChanges(r.Context(), job)
	if err != nil && backends.AsRefusal(err).Code == "unknown_job" {
		const why = "no checkpoint has changes by this job: it made none, or they are no longer kept"
		return nil, backends.Refuse("no_diff", "", why)
	} else if err != nil {
		return nil, err
	}
	return newReview(list, func(w io.Writer) error { return v.tracker.JobDiff(r.Context(), w, job) })
}

// undo takes a job back, and answers with sentences for the person.
func (v *Viewer) undo(r *http.Request) (any, error) {
	var request struct{ Force bool }
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	job, err := v.selection(r)
	if err != nil {
		return nil, err
	}
	result, err := v.tracker.Undo(r.Context(), via, job, request.Force)
	if err != nil {
		return nil, err
	}
	notes := []string{"There was nothing left to take back."}
	if result.ID != "" {
		notes[0] = fmt.Sprintf("Undone. `bulkhead undo %s` takes this undo back.", result.ID)
	}
	for _, left := range result.Left[:min(len(result.Left), listed)] {
		notes = append(notes, fmt.Sprintf("Left as it is, %s: %s", changes.Quote(left.Path), left.Reason))
	}
	if more := len(result.Left) - listed; more > 0 {
		notes = append(notes, fmt.Sprintf("%d more were left as they are.", more))
	}
	return append(notes, result.Notes...), nil
}
