package changes

import (
	"fmt"
	"strconv"
	"strings"

	"bulkhead/internal/watch"
)

// Observed is what changed between two marks, whoever changed it.
type Observed struct {
	Changes []Change `json:"changes"`
	// Incomplete holds the reasons why there may have been more.
	Incomplete []string `json:"incomplete,omitempty"`
}

// Observe returns the net changes between two marks of a watched workspace, sorted by path.
func Observe(workspace *watch.Tree, from, to watch.Mark) Observed {
	seen, incomplete := workspace.Between(from, to)
	observed := Observed{Incomplete: incomplete}
	for _, c := range seen {
		observed.Changes = append(observed.Changes, Change{Path: c.Path, Kind: KindOf(c.Before, c.After), Dir: c.Dir})
	}
	return observed
}

// KindOf names the change to a path from whether it existed before and after.
func KindOf(before, after bool) Kind {
	switch {
	case !before:
		return Created
	case !after:
		return Deleted
	}
	return Modified
}

// Count words a number of changes.
func Count(n int) string {
	if n == 1 {
		return "1 change"
	}
	return strconv.Itoa(n) + " changes"
}

// Listed quotes the first few of some names, so that they fit in a notice.
func Listed(names []string) string { return ListedUpTo(4, names) }

// ListedUpTo quotes at most so many names, and counts the rest.
func ListedUpTo(most int, names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, Quote(name))
	}
	if more := len(names) - len(quoted); more > 0 {
		quoted = append(quoted, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(quoted, ", ")
}
