package viewer

import (
	"bytes"
	"fmt"
	"mime"
	"net/http"
	"strings"

	"bulkhead/internal/jobs/store"
	"bulkhead/internal/jobs/text"
)

// A page of the log has this many lines. A line over longestLine bytes is shown in parts.
const (
	pageLines   = 500
	longestLine = 8 << 10
)

// logLine is a line of output, or a part of a long one, without escape sequences.
type logLine struct {
	Number int64  `json:"number"`
	Text   string `json:"text"`
	Stderr bool   `json:"stderr,omitempty"`
	Gap    bool   `json:"gap,omitempty"` // Text is Bulkhead's own, and says what is missing here
}

// logPager is given a job's output in order, and keeps one page of the lines that have a query in them.
type logPager struct {
	Lines   []logLine `json:"lines"`
	Total   int64     `json:"total"`
	Matches int64     `json:"matches"`
	Size    int       `json:"size"` // of a page

	query string // in lower case
	skip  int64  // the matches before the page

	unfinished [2][]byte
	// lastPart is what came before unfinished in a long line, since a match may lie across the two.
	lastPart [2][]byte
}

func gapNotice(size int64) string { return fmt.Sprintf("[… %d bytes were not retained …]", size) }

func (p *logPager) add(piece store.Piece) {
	stream := piece.Stream
	if piece.Skipped > 0 {
		p.finish(stream)
		p.Total++
		p.keep(logLine{Text: gapNotice(piece.Skipped), Gap: true}) // even in a search, which would otherwise seem complete
	}
	overlap := max(0, len(p.query)-1)
	for part := range bytes.Lines(piece.Data) {
		line := append(p.unfinished[stream], part...)
		for len(line) > longestLine {
			n := text.Complete(line[:longestLine])
			p.take(stream, line[:n])
			p.lastPart[stream] = bytes.Clone(line[max(0, n-overlap):n])
			line = line[n:]
		}
		p.unfinished[stream] = line
		if bytes.HasSuffix(line, []byte("\n")) {
			p.finish(stream)
		}
	}
}

// finish ends the line that a stream is in, if there is one.
func (p *logPager) finish(stream int) {
	if line := p.unfinished[stream]; len(line) > 0 {
		p.take(stream, line)
		p.unfinished[stream] = line[:0]
	}
	p.lastPart[stream] = nil
}

func (p *logPager) take(stream int, raw []byte) {
	p.Total++
	if p.query == "" && !p.nextIsOnPage() { // spares cleaning the line
		p.Matches++
		return
	}
	line := strings.TrimSuffix(text.Clean(raw), "\n")
	if strings.Contains(strings.ToLower(string(p.lastPart[stream])+line), p.query) {
		p.keep(logLine{Text: line, Stderr: stream == 1})
	}
}

func (p *logPager) nextIsOnPage() bool { return p.Matches >= p.skip && len(p.Lines) < pageLines }

func (p *logPager) keep(line logLine) {
	if p.nextIsOnPage() {
		line.Number = p.Total
		p.Lines = append(p.Lines, line)
	}
	p.Matches++
}

func (v *Viewer) logPage(r *http.Request) (any, error) {
	skip, err := count(r, "skip")
	if err != nil {
		return nil, err
	}
	pager := &logPager{Lines: []logLine{}, Size: pageLines, query: strings.ToLower(r.FormValue("query")), skip: skip}
	err = v.history.Replay(r.PathValue("id"), &store.Cursor{}, func(piece store.Piece) error {
		pager.add(piece)
		return r.Context().Err()
	})
	pager.finish(0)
	pager.finish(1)
	return pager, err
}

// serveDownload sends all that is retained of a job's output, raw, with both streams in the order in which they came.
func (v *Viewer) serveDownload(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": id + ".log"}))
	begun := false
	err := v.history.Replay(id, &store.Cursor{}, func(piece store.Piece) error {
		begun = true
		if piece.Skipped > 0 {
			_, _ = fmt.Fprintf(w, "\n%s\n", gapNotice(piece.Skipped)) // the next write reports a failure
		}
		_, err := w.Write(piece.Data)
		return err
	})
	if err != nil && begun {
		panic(http.ErrAbortHandler) // so that the browser does not take the part for the whole
	} else if err != nil {
		w.Header().Del("Content-Disposition")
		fail(w, err)
	}
}
