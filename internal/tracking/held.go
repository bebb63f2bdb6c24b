package tracking

import (
	"io"
	"slices"

	"bulkhead/internal/changes"
	"bulkhead/internal/guard/held"
)

// Pending changes have two sources: review's overlay, and what the guard has held back. A person sees them as one list.

func (t *Tracker) held() held.Store {
	return held.Open(t.config.Dirs.State, t.config.Starting.Workspace)
}

// inReview returns the review area, with those of paths that are about it. The area is nil if they are all about held
// changes, which can lie outside the workspace, and which need nothing of the state directory's filesystem.
func (t *Tracker) inReview(paths []string) (*changes.Area, []string, error) {
	isHeld := func(paths ...string) bool {
		list, _ := t.held().List(paths...) // the caller's own use of the store reports an error
		return len(list) > 0
	}
	area, err := t.Area()
	if err != nil {
		if t.config.Unusable == nil && isHeld(paths...) {
			err = nil
		}
		return nil, nil, err
	}
	rest := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		if !isHeld(path) {
			return false
		}
		list, _ := area.List(path)
		return len(list) == 0
	})
	if len(paths) > 0 && len(rest) == 0 {
		return nil, nil, nil
	}
	return area, rest, nil
}

// ExactDiff writes what Pending lists as a patch. It is for a person: it shows the host's side of held files, whatever they hold.
func (t *Tracker) ExactDiff(w io.Writer, paths ...string) error {
	area, rest, err := t.inReview(paths)
	if err == nil && area != nil {
		err = area.Diff(w, rest...)
	}
	if err != nil {
		return err
	}
	return t.held().Diff(w, paths...)
}
