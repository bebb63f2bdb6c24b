// Package mask finds known secrets in text and in streams, and replaces them. It catches a secret that is repeated as it
// is, and not one that a program has reworked. Start with Set, then Stream; Dotenv finds a workspace's secrets.
package mask

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
)

// Secret is a text to hide, and what to show in its place.
type Secret struct {
	Name  string // what to call it in a notice
	Value string
	Mask  string
}

// Set is a fixed list of secrets. It is safe for concurrent use. A nil Set masks nothing.
type Set struct {
	secrets []Secret
	values  [][]byte
	// Each occurrence of a secret has a piece of gramSize bytes that starts at a multiple of stride. So the text needs a
	// closer look only where such a piece is in grams, and a download is searched at the speed of memory.
	stride int
	grams  [1 << 10]uint64
}

const gramSize = 4

// Shortest is the length of the shortest value that a Set looks for. Shorter ones turn up everywhere by chance.
const Shortest = gramSize

// NewSet returns a Set, or nil if there is nothing to look for.
func NewSet(secrets []Secret) *Set {
	s := &Set{}
	for _, secret := range secrets {
		repeated := slices.ContainsFunc(s.secrets, func(have Secret) bool { return have.Value == secret.Value })
		if len(secret.Value) < Shortest || repeated {
			continue
		}
		value := []byte(secret.Value)
		s.secrets = append(s.secrets, secret)
		s.values = append(s.values, value)
		pieces := len(value) - gramSize + 1
		if s.stride == 0 || pieces < s.stride {
			s.stride = pieces
		}
		for at := range pieces {
			hash := hashGram(value[at:])
			s.grams[hash/64] |= 1 << (hash % 64)
		}
	}
	if len(s.secrets) == 0 {
		return nil
	}
	return s
}

func hashGram(text []byte) uint16 {
	const goldenRatio = 0x9e3779b1
	return uint16(binary.LittleEndian.Uint32(text) * goldenRatio >> 16)
}

// Values lists the secrets.
func (s *Set) Values() (values []string) {
	if s != nil {
		for _, secret := range s.secrets {
			values = append(values, secret.Value)
		}
	}
	return values
}

// Text masks a whole text, and names the secrets that were in it.
func (s *Set) Text(text string) (masked string, names []string) {
	var out strings.Builder
	names, _ = s.Copy(&out, func(w io.Writer) error { // a strings.Builder does not fail
		_, err := io.WriteString(w, text)
		return err
	})
	return out.String(), names
}

// match is an occurrence of a secret, at text[start:end].
type match struct {
	start, end int
	secret     int
}

// find returns every occurrence, by its start and with the longest first. They may overlap.
func (s *Set) find(text []byte) (found []match) {
	for at := 0; at+gramSize <= len(text); at += s.stride {
		if hash := hashGram(text[at:]); s.grams[hash/64]&(1<<(hash%64)) == 0 {
			continue
		}
		// Each occurrence is found from the first of its pieces that is looked at, and so only once.
		earliest := max(0, at-s.stride+1)
		for i, value := range s.values {
			window := text[:min(len(text), at+len(value))]
			for from := earliest; from <= at; from++ {
				offset := bytes.Index(window[from:], value)
				if offset < 0 {
					break
				}
				from += offset
				found = append(found, match{start: from, end: from + len(value), secret: i})
			}
		}
	}
	slices.SortFunc(found, func(a, b match) int {
		if a.start != b.start {
			return a.start - b.start
		}
		return b.end - a.end
	})
	return found
}

// unfinished returns the length of the longest end of text that is the start of a secret, and not all of it.
func (s *Set) unfinished(text []byte) (length int) {
	for _, value := range s.values {
		tail := text[max(0, len(text)-len(value)+1):]
		for len(tail) > length {
			at := bytes.IndexByte(tail, value[0])
			if at < 0 {
				break
			}
			if tail = tail[at:]; bytes.HasPrefix(value, tail) {
				length = max(length, len(tail))
				break
			}
			tail = tail[1:]
		}
	}
	return length
}
