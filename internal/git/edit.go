package git

import (
	"slices"
	"strings"
)

// Change gives one key new values. With none, it removes the key.
type Change struct {
	Key      string
	Settings []Setting
	// Spelling, if set, is the key's last part as a person wrote it, such as hooksPath.
	Spelling string
}

// Spelt returns the key with its Spelling.
func (c Change) Spelt() string { return c.Key[:len(c.Key)-len(c.Spelling)] + c.Spelling }

// Spell gives each change the spelling that its key has in a config's text.
func Spell(changes []Change, text string) []Change {
	items, _ := scan(text) // a key past a bad line stays in lower case
	spellings := map[string]string{}
	for _, item := range items {
		if _, _, name := item.Split(); !item.isHeader {
			spellings[item.Key] = text[item.start : item.start+len(name)]
		}
	}
	for i := range changes {
		changes[i].Spelling = spellings[changes[i].Key]
	}
	return changes
}

// ByKey groups settings, keeping the order of each key's values.
func ByKey(settings []Setting) map[string][]Setting {
	grouped := map[string][]Setting{}
	for _, setting := range settings {
		grouped[setting.Key] = append(grouped[setting.Key], setting)
	}
	return grouped
}

// Diff returns the changes that turn one config into another, in the order of the keys' first lines.
func Diff(from, to []Setting) (changes []Change) {
	before, after := ByKey(from), ByKey(to)
	seen := map[string]bool{}
	for _, setting := range slices.Concat(to, from) {
		if key := setting.Key; !seen[key] && !slices.Equal(before[key], after[key]) {
			changes = append(changes, Change{Key: key, Settings: after[key]})
		}
		seen[setting.Key] = true
	}
	return changes
}

// Edit makes changes in a config's text. Comments and the other lines stay as they are. If git could not read the text
// to its end, the part from the bad line on is dropped.
func Edit(text string, changes []Change) string {
	items, err := scan(text)
	if err == nil && len(changes) == 0 {
		return text
	}
	if err != nil {
		readable := 0
		if len(items) > 0 {
			readable = items[len(items)-1].end
		}
		text = text[:readable]
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if strings.HasSuffix(text, "\\\n") || strings.HasSuffix(text, "\\\r\n") {
		text += "\n" // so that a value that is continued does not swallow the next line
	}
	items, _ = scan(text) // it is readable by now
	return newEditor(text, items, changes).write()
}

// editor rewrites a text in one pass.
type editor struct {
	text    string
	items   []item
	changes []Change
	// pending holds each changed key's settings that are still to be written.
	pending map[string][]Setting
	// lastLine and lastHeader hold the index of the last item of each key, and of each header's last occurrence.
	lastLine, lastHeader map[string]int
	// added holds the keys that the text lacks, by header.
	added map[string][]string
}

func newEditor(text string, items []item, changes []Change) *editor {
	e := &editor{text: text, items: items, changes: changes, pending: map[string][]Setting{},
		lastLine: map[string]int{}, lastHeader: map[string]int{}, added: map[string][]string{}}
	for i, item := range items {
		if item.isHeader {
			e.lastHeader[item.Key] = i
		} else {
			e.lastLine[item.Key] = i
		}
	}
	for _, change := range changes {
		e.pending[change.Key] = slices.Clone(change.Settings)
		for i := range change.Settings {
			e.pending[change.Key][i].Key = change.Spelt()
		}
		if _, present := e.lastLine[change.Key]; !present {
			header := Setting{Key: change.Key}.header()
			e.added[header] = append(e.added[header], change.Key)
		}
	}
	return e
}

func (e *editor) write() string {
	var out strings.Builder
	if len(e.items) == 0 {
		out.WriteString(e.text)
	} else {
		out.WriteString(e.text[:e.items[0].start])
	}
	for first := 0; first < len(e.items); {
		next := first + 1
		for next < len(e.items) && !e.items[next].isHeader {
			next++
		}
		out.WriteString(e.section(first, next))
		first = next
	}
	var rest []Setting
	for _, change := range e.changes {
		header := Setting{Key: change.Key}.header()
		for _, key := range e.added[header] {
			rest = append(rest, e.pending[key]...)
		}
		delete(e.added, header)
	}
	return out.String() + Format(rest)
}

// section rewrites the header at index first and its settings, which end before index next.
func (e *editor) section(first, next int) string {
	header := e.items[first]
	end := len(e.text)
	if next < len(e.items) {
		end = e.items[next].start
	}
	var body []byte
	copied := header.end
	for i := first + 1; i < next; i++ {
		line := e.items[i]
		if _, changed := e.pending[line.Key]; !changed {
			continue
		}
		body = append(body, strings.TrimRight(e.text[copied:line.start], " \t")...)
		if len(body) == 0 || body[len(body)-1] != '\n' {
			body = append(body, '\n')
		}
		body = append(body, e.take(line.Key, i == e.lastLine[line.Key])...)
		copied = line.end
	}
	body = append(body, e.text[copied:end]...)
	if e.lastHeader[header.Key] == first && len(e.added[header.Key]) > 0 {
		kept := strings.TrimRight(string(body), " \t")
		if !strings.HasSuffix(kept, "\n") {
			kept += "\n"
		}
		body = []byte(kept)
		for _, key := range e.added[header.Key] {
			for _, setting := range e.pending[key] {
				body = append(body, formatLine(setting)...)
			}
		}
		delete(e.added, header.Key)
	}
	emptied := copied != header.end && strings.TrimSpace(string(body)) == ""
	if emptied {
		return ""
	}
	return e.text[header.start:header.end] + string(body)
}

// take returns the lines that replace one of a key's lines: the next value, or at the key's last line all that are left.
func (e *editor) take(key string, last bool) string {
	count := min(1, len(e.pending[key]))
	if last {
		count = len(e.pending[key])
	}
	var lines strings.Builder
	for _, setting := range e.pending[key][:count] {
		lines.WriteString(formatLine(setting))
	}
	e.pending[key] = e.pending[key][count:]
	return lines.String()
}
