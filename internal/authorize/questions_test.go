package authorize

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/egress"
)

func request() Request {
	return Request{Kind: KindCommand, Subject: "git push", Dir: "/srv/project", PolicyDigest: "sha256:1", Reason: "ask rule", Risk: "low"}
}

// table is a table of questions that a person attends, with the records that it has written.
type table struct {
	*Questions
	records []audit.Record
	fault   error
}

func newTable() *table {
	t := &table{}
	t.Questions = NewQuestions(func(record audit.Record) error {
		t.records = append(t.records, record)
		return t.fault
	})
	t.Attend()
	return t
}

// send asks for approval in the background, and returns once the call waits or has ended. Its result is the refusal's code.
func (t *table) send(ctx context.Context, r Request) <-chan string {
	result := make(chan string, 1)
	go func() {
		_, err := t.Approve(ctx, Asking{Request: r})
		result <- codeOf(err)
	}()
	synctest.Wait()
	return result
}

func (t *table) open() []Question {
	list, _ := t.List()
	return list
}

func codeOf(err error) string {
	if err == nil {
		return "approved"
	}
	return backends.AsRefusal(err).Code
}

func want[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

var yes = Answer{Approved: true, Via: "viewer"}

func TestAnApprovalWorksOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		first, second := table.send(t.Context(), request()), table.send(t.Context(), request())
		want(t, len(table.open()), 1)
		is(t, table.Decide(table.open()[0].Ref, yes), nil)
		results := <-first + " " + <-second
		if results != "approved approval_denied" && results != "approval_denied approved" {
			t.Errorf("the two calls got: %s", results)
		}
		want(t, <-table.send(t.Context(), request()), "approval_pending")
	})
}

func TestALateAnswerIsRecordedAndWaitsForTheSameRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		want(t, <-table.send(t.Context(), request()), "approval_pending")
		question := table.open()[0]
		want(t, question.ID, "")
		is(t, table.Decide(question.Ref, yes), nil)
		is(t, table.Decide(question.Ref, Answer{}), ErrAnswered)
		want(t, len(table.records), 1)

		for _, change := range []func(*Request){
			func(r *Request) { r.Kind = KindHost }, func(r *Request) { r.Subject += " -f" },
			func(r *Request) { r.Dir = "/" }, func(r *Request) { r.PolicyDigest = "sha256:2" },
		} {
			other := request()
			change(&other)
			want(t, <-table.send(t.Context(), other), "approval_pending")
		}
		reworded := request()
		reworded.Reason = "other words"
		want(t, <-table.send(t.Context(), reworded), "approved")
	})
}

func TestACancelledCallTakesItsQuestionAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		ctx, cancel := context.WithCancel(t.Context())
		result := table.send(ctx, request())
		ref := table.open()[0].Ref
		cancel()
		want(t, <-result, "cancelled")
		want(t, len(table.open()), 0)
		is(t, table.Decide(ref, yes), ErrUnknown)
	})
}

func TestAnApprovalExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		<-table.send(t.Context(), request())
		is(t, table.Decide(table.open()[0].Ref, yes), nil)
		time.Sleep(Lifetime)
		want(t, <-table.send(t.Context(), request()), "approval_pending")
	})
}

func TestAnApprovalThatCannotBeRecordedIsVoid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		table.fault = backends.Refuse("audit_failed", "", "the disk is full")
		result := table.send(t.Context(), request())
		is(t, table.Decide(table.open()[0].Ref, yes), table.fault)
		want(t, <-result, "audit_failed")
	})
}

func TestTheTableIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		long := request()
		long.Subject = strings.Repeat("x", maxRequestSize)
		want(t, <-table.send(t.Context(), long), "approval_unavailable")
		for i := range maxQuestions {
			table.send(t.Context(), Request{Kind: KindCommand, Subject: fmt.Sprint(i)})
		}
		want(t, <-table.send(t.Context(), request()), "approval_unavailable")
		time.Sleep(Lifetime + time.Second)
		want(t, len(table.open()), 0)
	})
}

func TestWithNobodyToAsk(t *testing.T) {
	questions := NewQuestions(func(audit.Record) error { return nil })
	_, err := questions.Approve(t.Context(), Asking{Request: request()})
	want(t, codeOf(err), "approval_unavailable")

	broken := func(context.Context, Question) (Answer, error) { return Answer{}, errors.New("the client has gone") }
	_, err = questions.Approve(t.Context(), Asking{Request: request(), Ask: broken})
	want(t, codeOf(err), "approval_denied")
	_, open := questions.Find(request())
	want(t, open, false)
}

func TestAHostIsAskedAboutUntilTheAnswerLasts(t *testing.T) {
	questions := NewQuestions(func(audit.Record) error { return nil })
	host := Request{Subject: "example.test:443"}
	answering := func(answer Answer) Ask {
		return func(context.Context, Question) (Answer, error) { return answer, nil }
	}
	want(t, questions.ApproveHost(t.Context(), host, answering(Answer{})), egress.No)
	want(t, questions.ApproveHost(t.Context(), host, answering(yes)), egress.Once)
	want(t, questions.ApproveHost(t.Context(), host, nil), egress.No)
	want(t, questions.ApproveHost(t.Context(), host, answering(Answer{Approved: true, Lasting: true})), egress.Always)
	want(t, questions.ApproveHost(t.Context(), host, nil), egress.Always)
}
