package changes

import (
	"slices"
	"strings"
)

// InGit reports whether the path is one of git's own files.
func (c Change) InGit() bool { return c.gitDepth() > 0 }

func (c Change) gitDepth() int { return strings.Count("/"+c.Path+"/", "/.git/") }

// GitLast returns a copy of list with git's own files at the end, so that a commit does not crowd out what it committed.
func GitLast(list []Change) []Change {
	list = slices.Clone(list)
	slices.SortStableFunc(list, func(a, b Change) int { return a.gitDepth() - b.gitDepth() })
	return list
}
