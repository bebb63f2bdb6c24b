package watch

import (
	"maps"
	"slices"
	"strings"
)

const (
	maxJournalBytes = 32 << 20
	eventOverhead   = 24
)

// journal keeps the latest events, numbered from the start. Events are never changed in place, so a slice of them can be
// read without a lock.
type journal struct {
	events []Change
	first  uint64
	// marked is the number of the first event after the latest mark.
	marked       uint64
	bytes, limit int
}

func (j *journal) next() uint64 { return j.first + uint64(len(j.events)) }

func (j *journal) add(event Change) {
	// Another write to the file of the last event says nothing new, unless a mark lies between them.
	if n := len(j.events); n > 0 && j.marked < j.next() && event.Before && event.After {
		if last := j.events[n-1]; last.Path == event.Path && last.After {
			return
		}
	}
	j.events = append(j.events, event)
	j.bytes += len(event.Path) + eventOverhead
	if j.bytes <= j.limit {
		return
	}
	dropped := 0
	for ; j.bytes > j.limit/2; dropped++ {
		j.bytes -= len(j.events[dropped].Path) + eventOverhead
	}
	j.events = slices.Clone(j.events[dropped:])
	j.first += uint64(dropped)
}

// between returns the events that lie between two marks, and how many more there were that are no longer kept.
func (j *journal) between(from, to Mark) (events []Change, lost uint64) {
	if oldest := min(j.first, to.seq); oldest > from.seq {
		lost = oldest - from.seq
	}
	if start := max(from.seq, j.first); start < to.seq {
		events = j.events[start-j.first : to.seq-j.first]
	}
	return events, lost
}

// gaps gives the reasons why the journal may lack changes between two marks.
func gaps(from, to Mark) (reasons []string) {
	if !from.walked {
		reasons = append(reasons, "the workspace was not yet fully watched when the job began")
	}
	if to.overflows > from.overflows {
		reasons = append(reasons, "changes came faster than they could be read, and the kernel dropped some")
	}
	for why, reason := range [causes]string{
		overLimit:  "some directories are not watched: the workspace has too many, or fs.inotify.max_user_watches is too low",
		unreadable: "some directories are not watched because they cannot be read",
		untracked:  "some directories are not watched: the workspace was removed, or has too many entries",
	} {
		if from.unwatched[why] > 0 || to.everUnwatched[why] > from.everUnwatched[why] {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

// coalesce gives each path's net change, sorted by path. What came and went is left out, and so is the root.
func coalesce(events []Change) []Change {
	net := map[string]Change{}
	for _, event := range events {
		if earlier, ok := net[event.Path]; ok {
			event.Before = earlier.Before
		}
		net[event.Path] = event
	}
	maps.DeleteFunc(net, func(path string, c Change) bool { return path == "." || !c.Before && !c.After })
	return slices.SortedFunc(maps.Values(net), func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
}

func distinctPaths(events []Change) (paths []string) {
	for _, event := range events {
		paths = append(paths, event.Path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
