// Package authorize decides whether a command may run: by the policy's rules, then its evaluator, then a person. Each
// can only narrow. All of it is advice, since the kernel is the boundary.
//
// Start with Authorizer.Authorize, in authorize.go. Questions is the one table of what people are being asked, about
// commands, hosts and settings alike.
package authorize

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/config"
	"bulkhead/internal/evaluator"
	"bulkhead/internal/shell"
	"bulkhead/policy"
)

// Caller is how to reach back to whoever sent a request. Any field may be nil.
type Caller struct {
	// Ask puts a question to a person before the command starts. It may fail with *Suspended.
	Ask Ask
	// AskMeanwhile does so while the command runs.
	AskMeanwhile Ask
	// Model is the client's own, for an evaluator whose provider is "sampling".
	Model evaluator.Model
}

// Command is what is judged: a command with all of its request that changes what it does.
type Command struct {
	JobID string
	// Text is shell text, which Shell runs if that is set. Argv, a program and its arguments, may be given instead.
	Text  string
	Shell string
	Argv  []string
	Env   []string // KEY=VALUE
	Dir   string   // absolute
	// Stdin is the input, if that is known. UnseenInput means that the sender can give input that nobody will be shown.
	Stdin       string
	UnseenInput bool

	Purpose string
	Risk    string
	// Secrets are values that no record may hold.
	Secrets []string
	// Rules are judged as well as the policy's. ForceConfirm has a person asked even if nothing else would.
	Rules        *policy.Rules
	ForceConfirm bool
	Caller       Caller
}

// Decision says who had a say. Its fields go in the receipt, even that of a refusal.
type Decision struct {
	Evaluation *backends.Evaluation
	Approval   *backends.Approval
}

// Authorizer decides about the commands of one server.
type Authorizer struct {
	Dirs      config.Dirs
	Questions *Questions
	// Audit records a verdict. What could not be recorded is refused.
	Audit func(audit.Record) error
	// Recent returns the last n commands for the evaluator's model to see, oldest first.
	Recent func(n int) []evaluator.HistoryEntry
}

// Authorize returns no error if the command may run under p, the policy as fitted to the machine. The error is a
// *backends.Refusal, or the *Suspended of the command's Caller.
func (a *Authorizer) Authorize(ctx context.Context, judge Judge, p policy.Policy, c Command) (d Decision, err error) {
	request := Request{
		Kind: KindCommand, Subject: c.withSettings() + c.describeStdin(), Dir: c.Dir, PolicyDigest: p.Digest(),
		Risk: c.Risk, Purpose: c.Purpose,
	}
	request.Reason, err = a.applyAllRules(judge, p, c)
	if err != nil {
		return d, err
	}

	if open, asked := a.Questions.Find(request); asked { // the evaluator had its say when the command was first sent
		request = open.Request
		d.Evaluation = open.Evaluation
	} else if judge.evaluator != nil {
		d.Evaluation, err = a.evaluate(ctx, *judge.evaluator, c)
		if err != nil {
			return d, err
		}
		if d.Evaluation.Verdict == string(evaluator.UserConfirm) {
			request.Reason = evaluatorSays + d.Evaluation.Reasoning
			request.Evaluation = d.Evaluation
		}
	}
	if c.ForceConfirm {
		request.Reason = cmp.Or(request.Reason, "the agent asks for your confirmation")
	}
	if request.Reason == "" {
		return d, nil
	}
	grant, err := a.Questions.Approve(ctx, Asking{Request: request, Ask: c.Caller.Ask, Record: c.approvalRecord()})
	if err == nil {
		d.Approval = &grant.Approval
	}
	return d, err
}

// Demands reports whether these rules, or the evaluator, call for the question that a command has led to. A front end
// that adds rules of its own learns from it which questions are not its own to answer.
func (a *Authorizer) Demands(stated policy.Rules, p policy.Policy, c Command, question Request) bool {
	set, err := compileRules(stated, p, a.Dirs)
	if err != nil || question.Kind != KindCommand || question.Evaluation != nil {
		return true
	}
	c.Dir = question.Dir
	reason, err := a.applyRules(set, stated, c)
	return err != nil || reason != ""
}

// typed returns the command as a person would type it.
func (c Command) typed() string {
	if len(c.Argv) > 0 {
		return shell.Join(c.Argv)
	}
	return c.Text
}

// withSettings returns the command with its variables and its shell, since those are part of what a person approves.
func (c Command) withSettings() string {
	words := slices.Clone(c.Env)
	if c.Shell != "" {
		words = append(words, c.Shell, "-c")
	}
	if len(words) == 0 {
		return c.typed()
	}
	return "[" + shell.Join(words) + "] " + c.typed()
}

// describeStdin ends the subject of an approval, since to a shell or an interpreter its input is the command.
func (c Command) describeStdin() string {
	const shown = 16 << 10
	switch {
	case len(c.Stdin) > shown:
		return fmt.Sprintf("\n[stdin, with SHA-256 %x]\n%s", sha256.Sum256([]byte(c.Stdin)), audit.Clip(c.Stdin, shown))
	case c.Stdin != "":
		return "\n[stdin]\n" + c.Stdin
	case c.UnseenInput:
		return "\n[it can be given input that is not shown here]"
	}
	return ""
}

// approvalRecord names the variables that the person saw, without their values.
func (c Command) approvalRecord() audit.Record {
	details := map[string]any{}
	var names []string
	for _, entry := range c.Env {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	if names != nil {
		details["variables"] = names
	}
	if c.Shell != "" {
		details["shell"] = c.Shell
	}
	return audit.Record{JobID: c.JobID, Command: c.typed(), Secrets: c.Secrets, Details: details}
}
