package authorize

import (
	"context"
	"errors"
	"testing"

	"bulkhead/internal/audit"
	"bulkhead/internal/config"
	"bulkhead/internal/evaluator"
	"bulkhead/policy"
)

// fixture is an authorizer under one policy.
type fixture struct {
	Authorizer
	judge  Judge
	policy policy.Policy
}

func newFixture(t *testing.T, p policy.Policy) *fixture {
	t.Helper()
	p.Workspace = "/srv/project"
	record := func(audit.Record) error { return nil }
	f := &fixture{policy: p}
	f.Authorizer = Authorizer{
		Dirs: config.Dirs{Home: "/home/user"}, Questions: NewQuestions(record), Audit: record,
		Recent: func(int) []evaluator.HistoryEntry { return nil },
	}
	var err error
	f.judge, err = NewJudge(p, f.Dirs)
	is(t, err, nil)
	return f
}

func (f *fixture) decide(t *testing.T, c Command) (Decision, error) {
	c.Dir = f.policy.Workspace
	return f.Authorize(t.Context(), f.judge, f.policy, c)
}

func TestRulesComeBeforeAPerson(t *testing.T) {
	f := newFixture(t, policy.Policy{Rules: policy.Rules{Block: []string{"git push --force"}, Ask: []string{"git push"}}})
	var asked []string
	caller := Caller{Ask: func(_ context.Context, question Question) (Answer, error) {
		asked = append(asked, question.Subject)
		return yes, nil
	}}

	decision, err := f.decide(t, Command{Text: "git status", Caller: caller})
	if err != nil || decision.Approval != nil {
		t.Errorf("an ordinary command got %+v, %v", decision, err)
	}
	if _, err = f.decide(t, Command{Text: "git push --force", Caller: caller}); err == nil {
		t.Error("a blocked command was let through")
	}
	want(t, len(asked), 0)

	decision, err = f.decide(t, Command{Text: "git push", Env: []string{"A=b c"}, Stdin: "yes\n", Caller: caller})
	is(t, err, nil)
	want(t, decision.Approval.Via, "viewer")
	want(t, asked[0], "['A=b c'] git push\n[stdin]\nyes\n")
}

func TestARequestsOwnRulesOnlyNarrow(t *testing.T) {
	f := newFixture(t, policy.Policy{Rules: policy.Rules{Block: []string{"curl"}}})
	own := &policy.Rules{Allow: []string{"curl", "ls"}}
	for text, allowed := range map[string]bool{"ls": true, "curl x": false, "cat x": false} {
		if _, err := f.decide(t, Command{Text: text, Rules: own}); (err == nil) != allowed {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

type countingModel struct{ calls int }

func (m *countingModel) Complete(context.Context, string, string) (string, error) {
	m.calls++
	return `{"verdict": "user_confirm", "reasoning": "it deletes files"}`, nil
}

func TestTheEvaluatorIsNotAskedAgainWhenAQuestionIsResumed(t *testing.T) {
	f := newFixture(t, policy.Policy{Evaluator: policy.Evaluator{Provider: "sampling"}})
	model := &countingModel{}
	command := Command{Text: "rm -r build", Caller: Caller{Model: model}}

	command.Caller.Ask = func(_ context.Context, question Question) (Answer, error) { return Answer{}, &Suspended{question} }
	_, err := f.decide(t, command)
	suspended, ok := errors.AsType[*Suspended](err)
	if !ok {
		t.Fatalf("got %v", err)
	}
	want(t, f.Demands(policy.Rules{}, f.policy, command, suspended.Question.Request), true)

	command.Caller.Ask = func(context.Context, Question) (Answer, error) { return yes, nil }
	decision, err := f.decide(t, command)
	is(t, err, nil)
	want(t, decision.Evaluation.Reasoning, "it deletes files")
	want(t, model.calls, 1)
}
