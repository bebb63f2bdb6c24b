package changes

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// sidedEdit is an edit of the original, by the host or by the sandbox.
type sidedEdit struct {
	udiff.Edit
	side int // 0 for the host, 1 for the sandbox
}

// mergeText makes both sides' edits of the original. Where they differ on the same or adjacent lines, it keeps both
// versions between markers, as git does, and counts an overlap.
func mergeText(original, host, sandbox string) (merged string, overlaps int) {
	var edits []sidedEdit
	for side, text := range []string{host, sandbox} {
		for _, edit := range udiff.Lines(original, text) {
			edits = append(edits, sidedEdit{edit, side})
		}
	}
	slices.SortStableFunc(edits, func(a, b sidedEdit) int { return cmp.Compare(a.Start, b.Start) })

	var out strings.Builder
	done := 0
	for len(edits) > 0 {
		start, end, n := edits[0].Start, edits[0].End, 1
		for ; n < len(edits) && edits[n].Start <= end; n++ {
			end = max(end, edits[n].End)
		}
		was := original[start:end]
		ours, theirs := edited(was, start, edits[:n], 0), edited(was, start, edits[:n], 1)
		out.WriteString(original[done:start])
		switch {
		case theirs == was || theirs == ours:
			out.WriteString(ours)
		case ours == was:
			out.WriteString(theirs)
		default:
			out.WriteString(betweenMarkers(ours, theirs))
			overlaps++
		}
		done, edits = end, edits[n:]
	}
	return out.String() + original[done:], overlaps
}

// edited applies one side's edits to the part of the original that begins at offset.
func edited(part string, offset int, edits []sidedEdit, side int) string {
	var out strings.Builder
	done := 0
	for _, edit := range edits {
		if edit.side == side {
			out.WriteString(part[done:edit.Start-offset] + edit.New)
			done = edit.End - offset
		}
	}
	return out.String() + part[done:]
}

// mergeUnrelated is mergeText with no original. Nothing then tells who made a difference, so each is an overlap.
func mergeUnrelated(host, sandbox string) (merged string, overlaps int) {
	var out strings.Builder
	done := 0
	for _, edit := range udiff.Lines(host, sandbox) {
		out.WriteString(host[done:edit.Start] + betweenMarkers(host[edit.Start:edit.End], edit.New))
		done = edit.End
		overlaps++
	}
	return out.String() + host[done:], overlaps
}

func betweenMarkers(host, sandbox string) string {
	newline := "\n"
	if strings.HasSuffix(host, "\r\n") || strings.HasSuffix(sandbox, "\r\n") {
		newline = "\r\n"
	}
	ended := func(lines string) string {
		if lines == "" || strings.HasSuffix(lines, "\n") {
			return lines
		}
		return lines + newline
	}
	return "<<<<<<< host" + newline + ended(host) + "=======" + newline + ended(sandbox) + ">>>>>>> sandbox" + newline
}
