package mask

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// PatchReader finds the secrets on either side of the .env files in a patch that is written to it.
type PatchReader struct {
	line     []byte
	inDotenv bool
	text     strings.Builder
}

func (p *PatchReader) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if len(p.line) < longestValue {
			p.line = append(p.line, piece...)
		}
		if bytes.HasSuffix(piece, []byte("\n")) {
			p.take(string(p.line))
			p.line = p.line[:0]
		}
	}
	return len(data), nil
}

func (p *PatchReader) take(line string) {
	if strings.HasPrefix(line, "diff --git ") {
		p.inDotenv = IsDotenv(path.Base(strings.TrimRight(line, "\"\n")))
	} else if p.inDotenv && p.text.Len() < longestFile && strings.ContainsAny(line[:1], "+- ") {
		p.text.WriteString(line[1:])
	}
}

// Add returns known, which may be nil, with the secrets that were found.
func (p *PatchReader) Add(known *Set) *Set {
	found := secretsIn(p.text.String())
	if len(found) == 0 {
		return known
	}
	if known != nil {
		found = slices.Concat(known.secrets, found)
	}
	return NewSet(found)
}
