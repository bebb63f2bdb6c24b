package changes

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"strconv"
	"strings"
)

// longestLine is how much of a line Sections looks at. It holds a header with two quoted paths.
const longestLine = 64 << 10

// Sections takes a patch as it is written, and cuts it into what a person can read of each file. One large or binary file
// then cannot crowd out the others. Set the limits before the first Write.
type Sections struct {
	// FileLimit and TotalLimit bound the bytes of text that are kept.
	FileLimit, TotalLimit int

	// Files are by path. Notes are the lines that begin with "#", without that.
	Files map[string]*Section
	Notes []string

	current *Section
	line    []byte // the start of the line that is being written
	tooLong bool   // line is not all of it
	kept    int
}

// Section is the part of a patch that is about one path.
type Section struct {
	// Text is its lines after the header, without the data of a binary file.
	Text   []byte
	Binary bool
	// Cut says that Text is only the start.
	Cut bool

	sum hash.Hash
}

// Sum covers all of the section, whatever was left out of Text.
func (s *Section) Sum() []byte { return s.sum.Sum(nil) }

// Write never fails.
func (s *Sections) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		room := min(len(part), longestLine-len(s.line))
		s.line = append(s.line, part[:room]...)
		if room < len(part) && s.current != nil {
			s.tooLong = true
			s.current.sum.Write(part[room:])
		}
		if part[len(part)-1] == '\n' {
			s.take(s.line)
			s.line = s.line[:0]
			s.tooLong = false
		}
	}
	return len(p), nil
}

// take relies on this: no line of a hunk or of binary data can begin as a header or a note does.
func (s *Sections) take(line []byte) {
	if names, ok := bytes.CutPrefix(line, []byte("diff --git ")); ok {
		s.begin(pathOfHeader(string(names)))
		return
	}
	if note, ok := bytes.CutPrefix(line, []byte("# ")); ok {
		if s.kept += len(line); s.kept <= s.TotalLimit {
			s.Notes = append(s.Notes, strings.TrimSuffix(string(note), "\n"))
		}
		return
	}
	file := s.current
	if file == nil {
		return
	}
	file.sum.Write(line)
	switch {
	case file.Binary || file.Cut:
	case string(line) == "GIT binary patch\n":
		file.Binary = true
	case s.tooLong || len(file.Text)+len(line) > s.FileLimit || s.kept+len(line) > s.TotalLimit:
		file.Cut = true
	default:
		file.Text = append(file.Text, line...)
		s.kept += len(line)
	}
}

// begin goes on with the path's section if it has one, as a path that changes its type has two headers.
func (s *Sections) begin(path string) {
	if s.Files == nil {
		s.Files = map[string]*Section{}
	}
	if s.Files[path] == nil {
		s.Files[path] = &Section{sum: sha256.New()}
	}
	s.current = s.Files[path]
	if s.current.Binary { // what follows the binary half is left out with it
		s.current.Cut = true
	}
}

// pathOfHeader reads the two labels of a header line, which name the same path.
func pathOfHeader(labels string) string {
	first, _, _ := strings.Cut(labels, " ")
	if quoted, err := strconv.QuotedPrefix(labels); err == nil {
		first, _ = strconv.Unquote(quoted)
	}
	return strings.TrimPrefix(first, "a/")
}
