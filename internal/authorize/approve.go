package authorize

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/egress"
)

// Ask puts a question to a person. It returns when ctx ends.
type Ask func(ctx context.Context, question Question) (Answer, error)

// Suspended is the error of an Ask that can get its answer only by having the request sent again. The question stays open,
// and the same request then leads to the same question.
type Suspended struct{ Question Question }

func (*Suspended) Error() string { return "a person must answer first" }

// defaultPatience is how long a call waits for an answer from someone who attends the table. MCP clients give up at 60 s.
const defaultPatience = 45 * time.Second

// Asking says what to ask, and how.
type Asking struct {
	Request Request
	// Ask reaches a person on the sender's side. It may be nil. Whoever attends the table can answer too.
	Ask Ask
	// Patience is how long to wait for the table alone. Zero means less than an MCP client would wait.
	Patience time.Duration
	// Record is the audit record to which the answer is added. By default it holds the request's subject.
	Record audit.Record
}

// Grant is an approval that has been used.
type Grant struct {
	backends.Approval
	Lasting bool
}

// Approve returns once a person has approved the request, and that is recorded. The error is a *backends.Refusal, or the
// *Suspended of asking.Ask.
func (q *Questions) Approve(ctx context.Context, asking Asking) (Grant, error) {
	reason := asking.Request.Reason
	if asking.Ask == nil && !q.attended() && !q.keepsForLater() {
		const fix = "use a client that supports elicitation, start the server with --viewer, or run it from a terminal"
		return Grant{}, backends.Refuse("approval_unavailable", fix, "this needs a person's approval (%s), and there is nobody to ask", reason)
	}
	asking.Record.Command = cmp.Or(asking.Record.Command, asking.Request.Subject)
	r, err := q.join(asking.Request, asking.Record)
	if err != nil {
		return Grant{}, backends.Refuse("approval_unavailable", "", "%v", err)
	}

	err = q.await(ctx, r, asking)
	_, suspended := errors.AsType[*Suspended](err)
	switch {
	case err == nil:
		return q.grant(r)
	case suspended:
		q.leaveOpen(r)
		return Grant{}, err
	case errors.Is(ctx.Err(), context.Canceled):
		q.withdraw(r)
		return Grant{}, backends.Refuse("cancelled", "send it again", "this was cancelled while it waited for a person's approval (%s)", reason)
	case errors.Is(err, errUnanswered):
		q.leaveOpen(r)
		return Grant{}, q.unanswered(r, "approval_pending", "nobody has answered yet")
	case errors.Is(err, errNobodyThere):
		q.leaveOpen(r)
		return Grant{}, q.unanswered(r, "approval_unavailable", "nobody could be asked")
	case errors.Is(err, ErrDeclinedUnseen) && q.keepsForLater():
		q.leaveOpen(r)
		return Grant{}, q.unanswered(r, "approval_denied", err.Error())
	}
	_ = q.Decide(r.Ref, Answer{}) // so that the log shows the question; the refusal does not depend on it
	q.withdraw(r)
	return Grant{}, notApproved(err)
}

var (
	errUnanswered  = errors.New("nobody has answered yet")
	errNobodyThere = errors.New("nobody is there")
)

// ErrDeclinedUnseen is the error of an Ask whose client declined sooner than a person could have read the question.
var ErrDeclinedUnseen = errors.New("nobody could be asked: the client declined at once")

// await returns nil once the row is settled. Otherwise it returns errUnanswered, or the failure of asking.Ask.
func (q *Questions) await(ctx context.Context, r *row, asking Asking) error {
	select {
	case <-r.settled: // it was answered while the sender was away
		return nil
	default:
	}
	if asking.Ask == nil && !q.attended() {
		return errNobodyThere
	}
	ctx, stopAsking := context.WithCancel(ctx)
	defer stopAsking()
	patience := cmp.Or(asking.Patience, defaultPatience)
	var overdue <-chan time.Time
	failed := make(chan error, 1)
	if asking.Ask == nil {
		overdue = time.After(patience)
	} else {
		go func() {
			if answer, err := asking.Ask(ctx, r.Question); err != nil {
				failed <- err
			} else {
				_ = q.Decide(r.Ref, answer) // the first answer stands, and the row holds any other fault
			}
		}()
	}
	for {
		select {
		case <-r.settled:
			return nil
		case err := <-failed:
			if _, suspended := errors.AsType[*Suspended](err); suspended || !q.attended() {
				return err
			}
			overdue = time.After(patience)
		case <-overdue:
			return errUnanswered
		case <-ctx.Done():
			return errUnanswered
		}
	}
}

// grant uses up the answer of a settled row.
func (q *Questions) grant(r *row) (Grant, error) {
	first := q.use(r)
	switch {
	case r.answer == nil:
		return Grant{}, notApproved(r.fault)
	case !r.answer.Approved:
		return Grant{}, notApproved(errors.New("the request was declined"))
	case r.fault != nil:
		return Grant{}, r.fault
	case !first && (r.Kind != KindHost || !r.answer.Lasting):
		return Grant{}, notApproved(ErrUnknown)
	}
	return Grant{Approval: backends.Approval{ID: r.Ref, Via: r.answer.Via, At: r.answered}, Lasting: r.answer.Lasting}, nil
}

// unanswered is the refusal for a question that stays open.
func (q *Questions) unanswered(r *row, code, why string) error {
	way := "answer in the viewer"
	if q.keepsForLater() {
		way = "run `bulkhead approve " + r.ShortRef() + "` in a terminal of their own, or to " + way
	}
	return backends.Refuse(code, "ask the person to "+way+", then send exactly the same again", "this needs a person's approval (%s), and %s", r.Reason, why)
}

func notApproved(why error) error {
	return backends.Refuse("approval_denied", "do not send it again unchanged; ask the person what they want", "not approved: %v", why)
}

// ApproveHost asks about a connection to request.Subject, a host that the policy does not list. ask may be nil.
func (q *Questions) ApproveHost(ctx context.Context, request Request, ask Ask) egress.Answer {
	q.mu.Lock()
	approved := q.lastingHosts[request.Subject]
	q.mu.Unlock()
	if approved {
		return egress.Always
	}
	request.Kind = KindHost
	request.Reason = "the host is not on the allow-list"
	grant, err := q.Approve(ctx, Asking{Request: request, Ask: ask, Patience: Lifetime})
	if err != nil {
		slog.Info("a host was not approved", "host", request.Subject, "error", err)
		return egress.No
	}
	if !grant.Lasting {
		return egress.Once
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lastingHosts[request.Subject] = true
	return egress.Always
}
