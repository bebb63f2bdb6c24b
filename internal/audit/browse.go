package audit

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
)

// Checked is a line of the log, with what is wrong with it.
type Checked struct {
	Record // zero if the line is no record
	// Fault is empty if the record bears the log's signature, and follows from the line before it.
	Fault string `json:"fault,omitempty"`
}

// Browsing selects a page of the log.
type Browsing struct {
	// Query, in any case, is part of what a record says. A line that is no record always matches.
	Query string
	// Before is the Older of the last page, or zero for the newest records.
	Before int64
	Limit  int
}

// Page is some of the log, newest first.
type Page struct {
	Records []Checked
	// Older is where the next page begins, or zero if there is none.
	Older int64
}

// Browse returns a page of the log. It checks only the records that it returns; Verify checks the whole.
func Browse(dir string, b Browsing) (Page, error) {
	s, err := openSnapshot(dir)
	if err != nil {
		return Page{}, err
	}
	defer s.close()
	p := pager{query: strings.ToLower(b.Query), limit: b.Limit}
	p.key, _ = PublicKey(dir) // without it, every record is shown as unchecked
	var start int64           // of the segment, counted over all of them
	for _, seg := range s.segments {
		start += seg.size
	}
	before := cmp.Or(b.Before, start)
	for _, seg := range slices.Backward(s.segments) {
		start -= seg.size
		size := min(seg.size, before-start)
		if size <= 0 || p.page.Older != 0 {
			continue
		}
		end := start + size
		err := eachLineBackward(seg.file, size, func(line []byte) bool {
			more := len(line) == 0 || p.add(line, end)
			end -= int64(len(line)) + 1
			return more
		})
		if err != nil {
			return Page{}, err
		}
	}
	return p.page, nil
}

// pager is given the lines of a log, last first.
type pager struct {
	key   ed25519.PublicKey
	query string
	limit int
	page  Page
	// unlinked is the frame of the last line, if that is on the page and well signed. The next line shows if it is in place.
	unlinked *frame
}

// add takes the line that ends at offset end, and reports whether more are wanted.
func (p *pager) add(line []byte, end int64) bool {
	f, err := parseFrame(line)
	// A line that is itself at fault is no reason to doubt the one after it.
	if p.unlinked != nil && err == nil && p.unlinked.prev != f.hash && f.signedBy(p.key) {
		p.page.Records[len(p.page.Records)-1].Fault = "it does not follow from the line before it: records were removed, added or reordered"
	}
	p.unlinked = nil
	record, notRecord := parseRecord(line)
	if notRecord == nil && !record.mentions(p.query) {
		return true
	}
	if len(p.page.Records) == p.limit {
		p.page.Older = end
		return false
	}
	checked := Checked{Record: record}
	switch err = cmp.Or(err, notRecord); {
	case errors.Is(err, errMalformed) && notRecord == nil:
		checked.Fault = "it has no signature"
	case err != nil:
		checked.Fault = err.Error()
	case p.key == nil:
		checked.Fault = "it cannot be checked, since the log's key cannot be read"
	case !f.signedBy(p.key):
		checked.Fault = errSignature.Error()
	default:
		p.unlinked = &f
	}
	p.page.Records = append(p.page.Records, checked)
	return true
}

func (r Record) mentions(lowercase string) bool {
	texts := []string{string(r.Kind), r.JobID, r.Command, r.Purpose, r.Input, r.Signal, r.Reason, r.Dir, r.Workspace}
	return slices.ContainsFunc(slices.Concat(texts, r.HostsReached, r.HostsRefused), func(text string) bool {
		return strings.Contains(strings.ToLower(text), lowercase)
	})
}
