package audit

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	circl "github.com/cloudflare/circl/sign/ed25519"
)

// A line is one JSON object with its chain fields at fixed places, so that it is hashed as
// stored and no canonical form is needed:
//
//	{"v":1,"seq":7,"time":"…","prev":"…",["kept_from":3,]["torn_bytes":9,]"kind":…,"sig":"…"}
//	└──────────────────────────────── hashed ────────────────────────────────────┘
const (
	version    = 1
	timeLayout = "2006-01-02T15:04:05.000000Z"
	sigOpen    = `,"sig":"`
	sigClose   = `"}`
	sigLen     = len(sigOpen) + 88 + len(sigClose)
	maxBody    = 4 << 20
	maxLine    = maxBody + 1024

	// sigContext keeps these signatures apart from the attestations that the same key signs.
	sigContext = "bulkhead-audit-v1\n"
)

// ErrNewerVersion means that a later Bulkhead wrote to the log.
var ErrNewerVersion = errors.New("the record's format is newer than this program: upgrade Bulkhead")

var errMalformed = errors.New("the line is not an audit record")

// frame is the part of a line that chains and signs it.
type frame struct {
	seq       uint64
	time      time.Time
	prev      [sha256.Size]byte
	keptFrom  uint64 // retention removed the records before this one
	tornBytes int64  // an unfinished line of this size was cut off before this record
	hash      [sha256.Size]byte
	sig       [ed25519.SignatureSize]byte
}

// seal returns the signed line for body, a JSON object with at least one member.
func (f *frame) seal(key ed25519.PrivateKey, body []byte) []byte {
	line := make([]byte, 0, len(body)+384)
	line = fmt.Appendf(line, `{"v":%d,"seq":%d,"time":"%s","prev":"%x",`, version, f.seq, f.time.Format(timeLayout), f.prev[:])
	if f.keptFrom > 0 {
		line = fmt.Appendf(line, `"kept_from":%d,`, f.keptFrom)
	}
	if f.tornBytes > 0 {
		line = fmt.Appendf(line, `"torn_bytes":%d,`, f.tornBytes)
	}
	line = append(line, body[1:len(body)-1]...)
	f.hash = sha256.Sum256(line)
	line = append(line, sigOpen...)
	line = base64.StdEncoding.AppendEncode(line, circl.Sign(circl.PrivateKey(key), f.message()))
	return append(line, sigClose+"\n"...)
}

func (f *frame) message() []byte { return append([]byte(sigContext), f.hash[:]...) }

func (f *frame) signedBy(key ed25519.PublicKey) bool {
	return ed25519.Verify(key, f.message(), f.sig[:])
}

// parseFrame reads a line without its newline. It does not check the signature.
func parseFrame(line []byte) (frame, error) {
	rest := line
	member := func(open, end string) string {
		after, ok := bytes.CutPrefix(rest, []byte(open))
		if !ok {
			return ""
		}
		var value []byte
		value, rest, _ = bytes.Cut(after, []byte(end))
		return string(value)
	}
	v, _ := strconv.Atoi(member(`{"v":`, ","))
	if v > version {
		return frame{}, ErrNewerVersion
	}
	seq, errSeq := strconv.ParseUint(member(`"seq":`, ","), 10, 63)
	at, errTime := time.Parse(time.RFC3339, member(`"time":"`, `",`))
	prev, errPrev := hex.DecodeString(member(`"prev":"`, `",`))
	keptFrom, _ := strconv.ParseUint(member(`"kept_from":`, ","), 10, 63)
	if v != version || errors.Join(errSeq, errTime, errPrev) != nil || len(prev) != sha256.Size || len(rest) < sigLen {
		return frame{}, errMalformed
	}
	hashed, trailer := line[:len(line)-sigLen], line[len(line)-sigLen:]
	encoded, opened := bytes.CutPrefix(trailer, []byte(sigOpen))
	encoded, closed := bytes.CutSuffix(encoded, []byte(sigClose))
	sig, err := base64.StdEncoding.Strict().AppendDecode(nil, encoded)
	if !opened || !closed || err != nil || len(sig) != ed25519.SignatureSize {
		return frame{}, errMalformed
	}
	return frame{
		seq: seq, time: at, prev: [sha256.Size]byte(prev), keptFrom: keptFrom,
		hash: sha256.Sum256(hashed), sig: [ed25519.SignatureSize]byte(sig),
	}, nil
}
