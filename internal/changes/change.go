// Package changes tells what commands did to a workspace.
//
// An [Area] holds the upper layer of the review profile's overlay, and lists, shows, applies and discards what is
// pending there. [Observe] lists the changes to a workspace that commands write to directly.
package changes

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"unicode/utf8"
)

// Kind says what happened to a path.
type Kind string

// The kinds of change. A path that changed its type is Modified.
const (
	Created  Kind = "created"
	Modified Kind = "modified"
	Deleted  Kind = "deleted"
)

// Change is one path that differs. Observe fills in Path, Kind and Dir only.
type Change struct {
	// Path is relative to the workspace. A sandbox chose its bytes, so print it through Quote.
	Path string `json:"path"`
	Kind Kind   `json:"kind"`
	// Dir says that the path is a directory, or was one if it is deleted.
	Dir bool `json:"dir,omitempty"`
	// OldMode and NewMode hold the type and permissions on the host and in the sandbox, where the path exists.
	OldMode fs.FileMode `json:"-"`
	NewMode fs.FileMode `json:"-"`
	// Conflict says that the host's copy changed after the sandbox took its own.
	Conflict bool `json:"conflict,omitempty"`
	// Protected is the reason why Apply holds this change back, or empty.
	Protected string `json:"protected,omitempty"`

	host, upper stamp
	// withheld, if set, is why a patch leaves the content out.
	withheld string
}

// Quote returns a path as git prints it: unchanged if it is plain ASCII, else in double quotes with C escapes.
func Quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			b.Write([]byte{'\\', c})
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) {
		return name
	}
	return `"` + b.String() + `"`
}

// Legible returns a path that JSON can carry: unchanged if it is UTF-8, and else as Quote gives it. No two paths look
// alike, since one that begins with a quote is quoted too.
func Legible(name string) string {
	if utf8.ValidString(name) && !strings.HasPrefix(name, `"`) {
		return name
	}
	return Quote(name)
}

// MarshalJSON gives the path as Legible does.
func (c Change) MarshalJSON() ([]byte, error) {
	type plain Change
	c.Path = Legible(c.Path)
	return json.Marshal(plain(c))
}

// String is the change as one line for a person.
func (c Change) String() string {
	line := fmt.Sprintf("%-9s%s", c.Kind, Quote(c.Path))
	if c.Dir {
		line += "/"
	}
	if c.Conflict {
		line += "  (conflict: the host's copy has changed too)"
	}
	if c.Protected != "" {
		line += "  (held back: " + c.Protected + ")"
	}
	return line
}

// Held describes the area of one workspace.
type Held struct {
	Dir, Workspace string
	// Pending says that it may hold changes.
	Pending bool
}
