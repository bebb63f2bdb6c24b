package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"bulkhead/internal/credentials"
	"bulkhead/internal/mask"
)

// mostUnchecked bounds the bytes that wait for their text to be checked. A stream could go on for ever and give none.
const mostUnchecked = 4 << 20

var (
	errCompressedEcho = errors.New("the compressed reply repeats the credential")
	errUncheckable    = errors.New("the compressed reply cannot be checked for the credential")
)

// checkedGzip passes a gzip stream on unchanged, each part once the text that it stands for is known to hold no value.
// A value cannot be overwritten there, so the stream fails at one.
type checkedGzip struct {
	store   *credentials.Store
	packed  recorder
	unpack  *gzip.Reader // nil until the header has been read
	text    []byte
	search  mask.Stream
	pending int // how much text search holds back, as the possible start of a value
	checked bytes.Buffer
	err     error // to be returned after checked
}

func newCheckedGzip(body io.Reader, store *credentials.Store) *checkedGzip {
	// text is larger than gzip's window, so that one read takes all that has been unpacked.
	c := &checkedGzip{store: store, packed: recorder{from: bufio.NewReader(body)}, text: make([]byte, 64<<10)}
	c.search = mask.Stream{SameLength: true, Found: func(string) { c.err = errCompressedEcho }}
	return c
}

func (c *checkedGzip) Read(p []byte) (int, error) {
	for c.checked.Len() == 0 && c.err == nil {
		c.checkMore()
	}
	if c.checked.Len() > 0 {
		return c.checked.Read(p)
	}
	return 0, c.err
}

func (c *checkedGzip) checkMore() {
	if c.unpack == nil {
		c.unpack, c.err = gzip.NewReader(&c.packed)
		return
	}
	n, err := c.unpack.Read(c.text)
	c.search.Set = c.store.Echoes()
	c.pending += n - len(c.search.Next(c.text[:n]))
	ended := errors.Is(err, io.EOF)
	if ended {
		c.search.Flush()
	}
	if c.err != nil {
		return
	}
	if ended || err == nil && c.pending == 0 {
		c.checked.Write(c.packed.taken)
		c.packed.taken = c.packed.taken[:0]
	}
	c.err = err
}

// recorder keeps what is read from it. It has ReadByte, without which gzip would read ahead of what it has unpacked.
type recorder struct {
	from  *bufio.Reader
	taken []byte
}

func (r *recorder) Read(p []byte) (int, error) {
	if len(r.taken) > mostUnchecked {
		return 0, errUncheckable
	}
	n, err := r.from.Read(p)
	r.taken = append(r.taken, p[:n]...)
	return n, err
}

func (r *recorder) ReadByte() (byte, error) {
	if len(r.taken) > mostUnchecked {
		return 0, errUncheckable
	}
	b, err := r.from.ReadByte()
	if err == nil {
		r.taken = append(r.taken, b)
	}
	return b, err
}
