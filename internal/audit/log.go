package audit

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/audit/flock"
	"bulkhead/internal/platform"
)

const (
	defaultMaxOutput = 4096
	segmentSize      = 16 << 20
	segmentSpan      = 24 * time.Hour
)

// Options configure a Log. The zero value keeps records for ever.
type Options struct {
	// Retention is the least time for which a record is kept. Zero is for ever.
	Retention time.Duration
	// MaxOutput caps stdout and stderr, each, in bytes. Zero is 4096; negative stores none.
	MaxOutput int
	// Secrets are values to redact wherever they appear. See SecretsOf.
	Secrets []string
	// RedactKeys are regular expressions for more secret-looking keys, matched in any case.
	RedactKeys []string
	// Observe, if set, gets each record once it is stored, redacted. It must not block.
	Observe func(Record)
}

// Log appends to the chain in one directory. It is safe for concurrent use.
//
// Each append takes a lock on the directory, and reads the last line again unless the file is as
// this Log left it. So other writers, and their deaths, need no special case.
type Log struct {
	path        string
	opts        Options
	redactor    Redactor
	now         func() time.Time
	segmentSize int64

	mu      sync.Mutex
	closed  bool
	dir     directory
	key     ed25519.PrivateKey // nil if it could not be loaded
	current *openSegment       // nil before the first append, and after a failed one
	known   checkpoint
}

// openSegment is the file that records go to.
type openSegment struct {
	file *os.File
	info fs.FileInfo // as it was opened
	end  tail
}

// Open opens the log in dir, which it creates if need be.
//
// The first use of Ed25519 in a process builds a table, which takes about a millisecond. So the
// key is loaded in the background, and a bad key is reported by Append. Call Open early.
func Open(dir string, opts Options) (*Log, error) {
	if opts.Retention < 0 {
		return nil, fmt.Errorf("audit retention %s is negative: use 0 to keep records for ever", opts.Retention)
	}
	if opts.MaxOutput > maxText {
		return nil, fmt.Errorf("audit max_output %d is too large: use at most %d", opts.MaxOutput, maxText)
	}
	opts.MaxOutput = max(0, cmp.Or(opts.MaxOutput, defaultMaxOutput))
	l := &Log{path: dir, opts: opts, now: time.Now, segmentSize: segmentSize}
	var err error
	if l.redactor, err = NewRedactor(opts.Secrets, opts.RedactKeys); err != nil {
		return nil, err
	}
	if l.dir, err = openDirectory(dir); err != nil {
		return nil, fmt.Errorf("open the audit log: %w", err)
	}
	l.mu.Lock() // until the key is loaded
	go func() {
		defer l.mu.Unlock()
		if key, err := Key(dir); err == nil {
			l.key = key
			l.known.key = key.Public().(ed25519.PublicKey)
		}
	}()
	return l, nil
}

// Redact returns text without the secrets that the log would take out of it.
func (l *Log) Redact(text string) string { return l.redactor.Text(text) }

// Close releases the log. Nothing is buffered, so nothing is lost without it.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.closeCurrent()
	return l.dir.close()
}

// Append redacts, caps, signs and stores r. Once it returns nil the record outlives the process;
// it is not synced, so a power cut can lose it.
//
// If the log has been deleted or moved, Append begins a new one at the same path, with a record that says so.
func (l *Log) Append(r Record) error {
	if err := l.store(&r); err != nil {
		return fmt.Errorf("cannot record to the audit log in %s: %w", l.path, err)
	}
	if l.opts.Observe != nil {
		l.opts.Observe(r)
	}
	return nil
}

// store leaves r as it was stored.
func (l *Log) store(r *Record) error {
	if !r.Kind.valid() {
		return fmt.Errorf("unknown kind of record %q", r.Kind)
	}
	if err := l.redactor.record(r, l.opts.MaxOutput); err != nil {
		return err
	}
	r.Seq, r.Time = 0, time.Time{}
	body, err := encode(r)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return fs.ErrClosed
	}
	err = l.write(r, body)
	if errors.Is(err, fs.ErrNotExist) { // the directory went just now
		err = l.write(r, body)
	}
	return err
}

func encode(r *Record) ([]byte, error) {
	var body bytes.Buffer
	if err := newEncoder(&body).Encode(r); err != nil {
		return nil, err
	}
	if body.Len() > maxBody {
		return nil, fmt.Errorf("the record has %d bytes, over the limit of %d", body.Len(), maxBody)
	}
	return bytes.TrimSpace(body.Bytes()), nil
}

// write stores body, and gives r its place in the chain.
func (l *Log) write(r *Record, body []byte) error {
	if err := l.followPath(); err != nil {
		return err
	}
	err := flock.Do(l.dir.lock, func() error {
		if err := l.catchUp(r); err != nil {
			return err
		}
		stored, err := l.extend(body)
		r.Seq, r.Time = stored.seq, stored.time
		return err
	})
	if err != nil {
		l.closeCurrent()
	}
	return err
}

// catchUp brings l.current up to date with what others have done, before next is written.
func (l *Log) catchUp(next *Record) error {
	info, err := os.Stat(CurrentFile(l.path))
	if c := l.current; c != nil && err == nil && os.SameFile(info, c.info) && info.Mode() == c.info.Mode() {
		if info.Size() == c.end.size {
			return nil
		}
		return c.readEnd()
	}
	l.closeCurrent()
	if err := l.followKey(); err != nil {
		return err
	}
	if err := l.openCurrent(); err != nil {
		return err
	}
	last, _, err := l.lastInChain()
	if err != nil || !l.known.lostIn(l.key, last) {
		return err
	}
	notice, err := encode(new(l.known.notice(next)))
	if err != nil {
		return err
	}
	_, err = l.extend(notice)
	return err
}

// newEncoder leaves <, > and & alone, so that grep finds a command as it was typed.
func newEncoder(buf *bytes.Buffer) *json.Encoder {
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	return enc
}

// extend adds one line to the chain. Death between any two steps leaves a log that verifies.
func (l *Log) extend(body []byte) (frame, error) {
	next := frame{time: l.now().UTC().Truncate(time.Microsecond), tornBytes: l.current.end.torn}
	if end := l.current.end; l.dueToClose(end, next.time) {
		if err := l.dir.root.Rename(currentName, closedName(end.last.seq)); err != nil {
			return next, err
		}
		l.closeCurrent()
		if err := l.openCurrent(); err != nil {
			return next, err
		}
	}
	last, closed, err := l.lastInChain()
	if err != nil {
		return next, err
	}
	publicKey := l.key.Public().(ed25519.PublicKey)
	var expired []string
	expired, next.keptFrom = l.expired(closed, publicKey, next.time)

	next.seq, next.prev = last.seq+1, last.hash
	file, size := l.current.file, l.current.end.size
	line := next.seal(l.key, body)
	if _, err := file.Write(line); err != nil {
		_ = platform.Truncate(file, size) // failing that, the next writer finds a torn line
		return next, err
	}
	l.current.end = tail{last: next, size: size + int64(len(line))}
	l.known = checkpoint{key: publicKey, last: next}

	// The signed notice of a removal reaches the disk before the removal does. What cannot be
	// removed now is tried again with the next segment.
	if len(expired) > 0 && file.Sync() == nil {
		for _, name := range expired {
			if l.dir.root.Remove(name) != nil {
				break
			}
		}
	}
	return next, nil //nolint:nilerr // see above
}

// lastInChain returns the last record of the log. If the current segment has none, it also lists the closed ones.
func (l *Log) lastInChain() (last frame, closed []string, err error) {
	if last = l.current.end.last; last.seq > 0 {
		return last, nil, nil
	}
	names, err := segmentNames(l.dir.root.FS())
	if err != nil {
		return last, nil, err
	}
	closed = slices.DeleteFunc(names, func(name string) bool { return name == currentName })
	if len(closed) > 0 {
		last, err = l.lastIn(closed[len(closed)-1])
	}
	return last, closed, err
}

// openCurrent opens the segment to append to.
func (l *Log) openCurrent() error {
	file, err := l.dir.root.OpenFile(currentName, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	l.current = &openSegment{file: file}
	if l.current.info, err = file.Stat(); err != nil {
		return err
	}
	return l.current.readEnd()
}

func (l *Log) closeCurrent() {
	if l.current != nil {
		_ = l.current.file.Close() // nothing is buffered
		l.current = nil
	}
}

// readEnd reads how the segment ends, and mends what a dead writer left there.
func (s *openSegment) readEnd() (err error) {
	s.end, err = readTail(s.file)
	switch {
	case err != nil:
	case s.end.torn > 0:
		err = platform.Truncate(s.file, s.end.size)
	case s.end.unterminated:
		_, err = s.file.WriteString("\n")
		s.end.size++
	}
	return err
}

// dueToClose limits a segment's time as well as its size, as retention removes whole segments.
func (l *Log) dueToClose(end tail, now time.Time) bool {
	span := min(segmentSpan, cmp.Or(l.opts.Retention, segmentSpan))
	if end.last.seq == 0 || end.size < l.segmentSize && !now.Truncate(span).After(end.last.time) {
		return false
	}
	// Only tampering makes the name collide, and evidence is never overwritten.
	_, err := l.dir.root.Lstat(closedName(end.last.seq))
	return errors.Is(err, fs.ErrNotExist)
}

func (l *Log) lastIn(name string) (frame, error) {
	file, err := l.dir.root.Open(name)
	if err != nil {
		return frame{}, err
	}
	defer file.Close()
	end, err := readTail(file)
	return end.last, err
}

// expired returns the oldest segments that are wholly past retention, and the sequence number
// that follows them. It believes only signed times: else a forged one would have us sign for the
// removal of recent records.
func (l *Log) expired(closed []string, key ed25519.PublicKey, now time.Time) (names []string, keptFrom uint64) {
	if l.opts.Retention == 0 {
		return nil, 0
	}
	for i, name := range closed {
		last, err := l.lastIn(name)
		if err != nil || !last.signedBy(key) {
			continue // a damaged segment goes with the next sound one
		}
		if now.Sub(last.time) <= l.opts.Retention {
			break
		}
		names, keptFrom = closed[:i+1], last.seq+1
	}
	return names, keptFrom
}
