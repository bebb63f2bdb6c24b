package authorize

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/audit"
)

// Lifetime is how long after it is first asked a question can be answered, and its answer used.
const Lifetime = 5 * time.Minute

const (
	maxQuestions   = 64
	maxRequestSize = 1 << 20
)

// The reasons why an answer is not taken.
var (
	ErrExpired  = errors.New("the request for approval has expired; send it again")
	ErrUnknown  = errors.New("the approval is unknown or has been used; send the request again")
	ErrAnswered = errors.New("the request has already been answered")
)

// The values of Request.Kind.
const (
	KindCommand       = "command"
	KindHost          = "host"
	KindConfiguration = "configuration"
)

// Request is what a person is asked. An approval is bound to the first four fields. The rest only explain, and a model
// may word them anew each time.
type Request struct {
	Kind         string `json:"kind"`
	Subject      string `json:"subject"` // the exact command, host or change
	Dir          string `json:"dir"`
	PolicyDigest string `json:"policy_digest"`

	Reason  string `json:"reason"`
	Risk    string `json:"risk"`
	Purpose string `json:"purpose,omitempty"`
	// Evaluation is set if it is the evaluator that wants a person asked.
	Evaluation *backends.Evaluation `json:"-"`
}

func (r Request) binding() [4]string { return [4]string{r.Kind, r.Subject, r.Dir, r.PolicyDigest} }

// Question is a request that awaits an answer. It has two names. ID is a secret of whoever asks, with which a client can
// show that its answer is to this very question. Ref is only a label.
type Question struct {
	ID  string `json:"-"` // empty in what List returns
	Ref string `json:"ref"`
	Request
	Opened  time.Time `json:"opened"`
	Expires time.Time `json:"expires"`
	// Awaited, in what List returns, says that a call waits for the answer. Otherwise it takes effect when the same
	// request is sent again.
	Awaited bool `json:"awaited"`
}

// ShortRef is enough of Ref to type.
func (q Question) ShortRef() string { return strings.ToLower(q.Ref[:6]) }

// Answer is a person's decision.
type Answer struct {
	Approved bool
	Lasting  bool   // for a host: until the server ends, rather than once
	Via      string // how they were asked
}

// Questions is the table of open questions. An approval works once, for the request that it was given to, within
// Lifetime. The table is safe for concurrent use.
type Questions struct {
	audit func(audit.Record) error

	mu           sync.Mutex
	rows         []*row // oldest first
	changed      chan struct{}
	attendants   int             // the people who can answer through List and Decide
	keeps        bool            // a question that nobody can be asked now stays open
	lastingHosts map[string]bool // approved until the server ends
}

type row struct {
	Question
	record   audit.Record // what the log is to say of the question, to which the answer is added
	attached any          // see Attach
	expiry   *time.Timer
	waiters  int // the calls that wait for the answer now

	answer   *Answer
	answered time.Time
	// settled is closed once the answer is recorded, or the question is withdrawn. fault then says why the answer, if
	// there is one, cannot be used.
	settled chan struct{}
	fault   error
}

// NewQuestions returns an empty table, which records each answer through record.
func NewQuestions(record func(audit.Record) error) *Questions {
	return &Questions{audit: record, changed: make(chan struct{}), lastingHosts: map[string]bool{}}
}

// Attend says that a person can answer through List and Decide, until leave is called.
func (q *Questions) Attend() (leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.attendants++
	return sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.attendants--
	})
}

// KeepForLater says that a person can come to answer at any time, though nobody may be watching for questions.
func (q *Questions) KeepForLater() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.keeps = true
}

func (q *Questions) keepsForLater() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.keeps
}

func (q *Questions) attended() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.attendants > 0
}

// List returns the unanswered questions, oldest first, and a channel that is closed when they next change.
func (q *Questions) List() ([]Question, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	list := []Question{}
	for _, r := range q.rows {
		if r.answer == nil {
			question := r.Question
			question.ID = ""
			question.Awaited = r.waiters > 0
			list = append(list, question)
		}
	}
	return list, q.changed
}

// Find returns the question that is open about a request, answered or not.
func (q *Questions) Find(request Request) (Question, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.about(request); r != nil {
		return r.Question, true
	}
	return Question{}, false
}

// Decide answers a question, and records that at once. The first answer stands. A Ref proves nothing, so the caller must
// know that the answer comes from a person who may give it.
func (q *Questions) Decide(ref string, answer Answer) error {
	r, err := q.markAnswered(ref, answer)
	if err != nil {
		return err
	}
	record := r.record
	record.Kind = audit.KindApproval
	record.Dir = r.Dir
	record.PolicyDigest = r.PolicyDigest
	record.Risk = r.Risk
	record.Reason = r.Reason
	record.Details = map[string]any{"id": r.Ref, "kind": r.Kind, "approved": answer.Approved, "via": answer.Via, "lasting": answer.Lasting}
	maps.Copy(record.Details, r.record.Details)
	r.fault = q.audit(record)
	close(r.settled)
	return r.fault
}

// Settle answers a question that something else has made pointless, and leaves no approval behind for a later request.
func (q *Questions) Settle(ref string, answer Answer) {
	if q.Decide(ref, answer) != nil {
		return // it has been answered, or has gone
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.IndexFunc(q.rows, func(r *row) bool { return r.Ref == ref && r.waiters == 0 }); i >= 0 {
		q.remove(q.rows[i], ErrUnknown)
	}
}

func (q *Questions) markAnswered(ref string, answer Answer) (*row, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.rows, func(r *row) bool { return r.Ref == ref })
	if i < 0 {
		return nil, ErrUnknown
	}
	r := q.rows[i]
	if r.answer != nil {
		return nil, ErrAnswered
	}
	r.answer = &answer
	r.answered = time.Now()
	q.notify()
	return r, nil
}

// join returns the row about a request, which it adds if there is none, and counts the caller among its waiters.
func (q *Questions) join(request Request, record audit.Record) (*row, error) {
	if len(request.Subject)+len(request.Dir)+len(request.Reason)+len(request.Purpose) > maxRequestSize {
		return nil, fmt.Errorf("ask for approval: the request is over %d KiB; shorten it", maxRequestSize>>10)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.about(request); r != nil {
		r.waiters++
		return r, nil
	}
	if len(q.rows) == maxQuestions {
		declined := slices.IndexFunc(q.rows, func(r *row) bool { return r.answer != nil && !r.answer.Approved })
		if declined < 0 {
			return nil, errors.New("too many requests are waiting for approval; answer some or let them expire")
		}
		q.remove(q.rows[declined], ErrUnknown)
	}
	now := time.Now()
	r := &row{
		Question: Question{ID: rand.Text(), Ref: rand.Text(), Request: request, Opened: now, Expires: now.Add(Lifetime)},
		record:   record, waiters: 1, settled: make(chan struct{}),
	}
	r.expiry = time.AfterFunc(Lifetime, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.remove(r, ErrExpired)
	})
	q.rows = append(q.rows, r)
	q.notify()
	return r, nil
}

// leaveOpen ends a wait. The question stays, for the same request to find when it is sent again.
func (q *Questions) leaveOpen(r *row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r.waiters--
	q.notify()
}

// withdraw ends a wait that nobody will take up again. Unless others wait too, the question goes: an answer to it would
// otherwise let the next such request through unasked.
func (q *Questions) withdraw(r *row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r.waiters--
	if r.waiters == 0 {
		q.remove(r, ErrUnknown)
	}
}

// use ends a wait on a settled row, and reports whether the caller is the first to take its answer.
func (q *Questions) use(r *row) (first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r.waiters--
	return q.remove(r, ErrUnknown)
}

// The methods below are called with q.mu held.

func (q *Questions) about(request Request) *row {
	for _, r := range q.rows {
		if r.binding() == request.binding() {
			return r
		}
	}
	return nil
}

// remove reports whether the row was still there. why is for those who wait on a row that has no answer.
func (q *Questions) remove(r *row, why error) bool {
	i := slices.Index(q.rows, r)
	if i < 0 {
		return false
	}
	q.rows = slices.Delete(q.rows, i, i+1)
	r.expiry.Stop()
	if r.answer == nil {
		r.fault = why
		close(r.settled)
	}
	q.notify()
	return true
}

func (q *Questions) notify() {
	close(q.changed)
	q.changed = make(chan struct{})
}
