// Package evaluator asks a language model whether a command should run.
//
// It can only narrow: the caller asks it after the rules have passed a command,
// and treats any error as a refusal.
package evaluator

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"bulkhead/internal/rules"
)

const (
	defaultTimeout = 30 * time.Second
	maxRounds      = 3
	firstHistory   = 10
	maxHistory     = 50
	maxOutputs     = 10
	maxCommand     = 64 << 10
)

// Model completes one prompt. It must return when ctx ends.
type Model interface {
	Complete(ctx context.Context, system, user string) (string, error)
}

// Verdict is the model's decision.
type Verdict string

// The verdicts. Only Allow lets a command run with no more ado.
const (
	Allow            Verdict = "allow"
	Deny             Verdict = "deny"
	UserConfirm      Verdict = "user_confirm"         // a person must approve
	AssistantConfirm Verdict = "ai_assistant_confirm" // the agent must explain or check, then send it again

	moreHistory Verdict = "add_more_history"
)

// Evaluator is safe for concurrent use if its Model is.
type Evaluator struct {
	Model    Model
	Timeout  time.Duration // for all rounds together; zero means 30 s
	Fast     bool          // allow plainly safe commands without asking
	Criteria string        // the operator's own guidance for the model
}

// Input is the command to judge.
type Input struct {
	Command, Dir string
	Purpose      string // as the agent stated it
	ForceConfirm bool   // turns Allow into UserConfirm
	// History returns the last n commands, oldest first. It may be nil. What it
	// returns goes to the model, so redact it first.
	History func(n int) []HistoryEntry
}

// HistoryEntry is an earlier command.
type HistoryEntry struct {
	Command string `json:"command"`
	Dir     string `json:"directory,omitempty"`
	Outcome string `json:"outcome,omitempty"` // such as "exit 0" or "refused"
	Output  string `json:"output,omitempty"`  // sent only if the model asks
}

// Result is a verdict with its grounds. The text is the model's, so untrusted.
type Result struct {
	Verdict      Verdict  `json:"verdict"`
	Reasoning    string   `json:"reasoning"`
	Alternatives []string `json:"alternatives,omitempty"`
	Used         bool     `json:"model_used"` // false when fast mode skipped the model
}

// Evaluate judges in. With an error there is no verdict, and nothing may run.
func (e Evaluator) Evaluate(ctx context.Context, in Input) (Result, error) {
	result := Result{Verdict: Allow, Reasoning: "a plain command that only reads"}
	if !e.Fast || !rules.PlainlySafe(rules.Command{Text: in.Command, Dir: in.Dir}) {
		var err error
		if result, err = e.consult(ctx, in); err != nil {
			return Result{}, fmt.Errorf("evaluate the command: %w", err)
		}
	}
	if in.ForceConfirm && result.Verdict == Allow {
		result.Verdict = UserConfirm
	}
	return result, nil
}

func (e Evaluator) consult(ctx context.Context, in Input) (Result, error) {
	if e.Model == nil {
		return Result{}, fmt.Errorf("%w; use a client with sampling, or set the evaluator's provider to openai or anthropic", ErrNoModel)
	}
	// Cutting a command short would hide its end from the model.
	if len(in.Command) > maxCommand {
		return Result{}, fmt.Errorf("%w: it is longer than %d KiB; split it up", ErrTooLong, maxCommand>>10)
	}
	timeout := cmp.Or(e.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("no verdict within %v; try again or raise the evaluator's timeout: %w", timeout, context.DeadlineExceeded))
	defer cancel()

	entries, outputs := firstHistory, 0
	for round := 1; round <= maxRounds; round++ {
		text, err := e.Model.Complete(ctx, systemPrompt(e.Criteria), userPrompt(in, entries, outputs, round < maxRounds))
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return Result{}, err
		}
		r, err := parseReply(text)
		if err != nil {
			return Result{}, err
		}
		if r.Verdict != moreHistory {
			return r.result(), nil
		}
		entries = min(max(cmp.Or(r.HistoryEntries, maxHistory), entries), maxHistory)
		outputs = min(max(r.HistoryOutputs, outputs), maxOutputs)
	}
	return Result{}, fmt.Errorf("%w: it still wanted more history after %d rounds", ErrUnreadable, maxRounds)
}
