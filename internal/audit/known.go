package audit

import (
	"slices"
	"strings"
)

const (
	// minSecret is the shortest value worth hiding: shorter ones turn up everywhere by chance.
	minSecret = 4
	// maxPiece bounds the cost of one comparison. A longer secret is looked for as pieces of this size.
	maxPiece = 128
)

// knownSecrets finds given values in a text. A search costs about the same for ten values as for 100,000.
type knownSecrets struct {
	sorted []string
	// starts rules out most places in a text before the list is searched. Its index is startOf a value.
	starts [1024]bool
}

// newKnownSecrets returns nil if none of the values is worth hiding.
func newKnownSecrets(values []string) *knownSecrets {
	var pieces []string
	for _, value := range values {
		value = strings.TrimSpace(value)
		if len(value) < minSecret {
			continue
		}
		pieces = appendPieces(pieces, value)
		if strings.Contains(value, "\n") {
			pieces = appendPieces(pieces, strings.ReplaceAll(value, "\n", "\r\n")) // as a terminal prints it
		}
	}
	if len(pieces) == 0 {
		return nil
	}
	slices.Sort(pieces)
	known := &knownSecrets{sorted: slices.Compact(pieces)}
	for _, piece := range known.sorted {
		known.starts[startOf(piece)] = true
	}
	return known
}

// appendPieces makes the pieces overlap, so that their matches merge into one.
func appendPieces(pieces []string, value string) []string {
	for from := 0; from+maxPiece < len(value); from += maxPiece - 1 {
		pieces = append(pieces, value[from:from+maxPiece])
	}
	return append(pieces, value[max(0, len(value)-maxPiece):])
}

func startOf(s string) int { return (int(s[0])*97 + int(s[1])*13 + int(s[2])) % 1024 }

func (k *knownSecrets) appendMatches(spans []span, text string) []span {
	first := len(spans)
	for i := 0; i+minSecret <= len(text); i++ {
		if !k.starts[startOf(text[i:])] {
			continue
		}
		length := k.longestAt(text[i:])
		switch last := len(spans) - 1; {
		case length == 0:
		case last >= first && i < spans[last].end:
			spans[last].end = max(spans[last].end, i+length)
		default:
			spans = append(spans, span{i, i + length})
		}
	}
	return spans
}

// longestAt returns the length of the longest value with which text starts, or 0.
func (k *knownSecrets) longestAt(text string) int {
	for len(text) >= minSecret {
		at, found := slices.BinarySearch(k.sorted, text)
		if found {
			return len(text)
		}
		if at == 0 {
			return 0
		}
		// Any value that starts text sorts no later than this one, and so starts this one too.
		before := k.sorted[at-1]
		shared := 0
		for shared < min(len(before), len(text)) && before[shared] == text[shared] {
			shared++
		}
		text = text[:shared]
	}
	return 0
}
