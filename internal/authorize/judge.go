package authorize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/config"
	"bulkhead/internal/evaluator"
	"bulkhead/internal/platform"
	"bulkhead/internal/rules"
	"bulkhead/internal/shell"
	"bulkhead/policy"
)

// Judge is a policy's rules and evaluator, ready for use.
type Judge struct {
	rules     *rules.Set           // nil if the policy has none
	evaluator *evaluator.Evaluator // likewise; with no Model, it uses the client's own
}

// NewJudge refuses rules and evaluator settings that could never work.
func NewJudge(p policy.Policy, dirs config.Dirs) (j Judge, err error) {
	j.rules, err = compileRules(p.Rules, p, dirs)
	if err != nil || p.Evaluator.Provider == "" {
		return j, err
	}
	settings := p.Evaluator
	j.evaluator = &evaluator.Evaluator{Timeout: settings.Timeout, Fast: settings.Fast, Criteria: settings.Criteria}
	endpoint := evaluator.Endpoint{URL: settings.URL, Model: settings.Model, Key: os.Getenv(settings.KeyEnv)}
	switch {
	case settings.KeyEnv != "" && endpoint.Key == "":
		err = fmt.Errorf("the evaluator's key is to come from %s, which is not set; set it", settings.KeyEnv)
	case settings.Provider == "openai":
		j.evaluator.Model, err = evaluator.NewOpenAI(endpoint)
	case settings.Provider == "anthropic":
		j.evaluator.Model, err = evaluator.NewAnthropic(endpoint)
	case settings.Provider != "sampling":
		err = fmt.Errorf(`the evaluator's provider is %q; use "sampling", "openai" or "anthropic"`, settings.Provider)
	}
	return j, err
}

// AllowsAll reports whether the policy has neither rules nor an evaluator.
func (j Judge) AllowsAll() bool { return j.rules == nil && j.evaluator == nil }

// compileRules returns nil for rules that say nothing.
func compileRules(r policy.Rules, p policy.Policy, dirs config.Dirs) (*rules.Set, error) {
	if r.Allow == nil && len(r.Block)+len(r.Dirs)+len(r.Ask) == 0 && r.Level == "" && !r.Confirm {
		return nil, nil
	}
	if platform.Windows && len(r.Dirs) > 0 {
		return nil, errors.New("the rules cannot read Windows paths, so commands cannot be kept to listed directories; remove that list")
	}
	r.Dirs = slices.Clone(r.Dirs)
	for i, dir := range r.Dirs {
		r.Dirs[i] = shell.StartDir(p, p.Dir(), dirs.Path(dir, cmp.Or(p.Workspace, "/")), dirs.Home)
	}
	return rules.Compile(rules.Config(r))
}

// applyAllRules applies the policy's rules and the command's own. It returns a refusal, or else the reason why a person
// must be asked, if one must.
func (a *Authorizer) applyAllRules(judge Judge, p policy.Policy, c Command) (reason string, err error) {
	reason, err = a.applyRules(judge.rules, p.Rules, c)
	if err != nil || c.Rules == nil {
		return reason, err
	}
	own, err := compileRules(*c.Rules, p, a.Dirs)
	if err != nil {
		return "", backends.Refuse("bad_argument", "correct the rule", "%v", err)
	}
	ownReason, err := a.applyRules(own, *c.Rules, c)
	return cmp.Or(reason, ownReason), err
}

func (a *Authorizer) applyRules(set *rules.Set, stated policy.Rules, c Command) (reason string, err error) {
	if set == nil {
		return "", nil
	}
	if stated.Allow != nil {
		if err := checkAllowListHolds(c); err != nil {
			return "", err
		}
	}
	commands := []rules.Command{{Text: c.Text, Argv: c.Argv}}
	if !slices.Contains([]string{"", "sh", "bash", "/bin/sh", "/bin/bash"}, c.Shell) {
		commands = append(commands, rules.Command{Argv: []string{c.Shell, "-c", c.Text}})
	}
	for _, command := range commands {
		command.Dir = c.Dir
		command.Home = a.Dirs.Home // the real one, which is what a rule about ~ means
		switch verdict := set.Check(command); verdict.Action {
		case rules.Refuse:
			return "", refusalOf(verdict)
		case rules.Ask:
			reason = verdict.Reason
		}
	}
	if len(stated.Dirs) > 0 {
		if verdict := set.Check(rules.Command{Argv: []string{"cd", c.Dir}, Dir: c.Dir}); verdict.Code == rules.CodeOutside {
			return "", refusalOf(verdict)
		}
	}
	return reason, nil
}

func refusalOf(verdict rules.Verdict) error {
	refusal := &backends.Refusal{Code: verdict.Code, Message: verdict.Reason, Fix: verdict.Fix}
	if verdict.Program != "" {
		refusal.Cause = &rules.UnlistedError{Program: verdict.Program}
	}
	return refusal
}

// checkAllowListHolds refuses what could start a program that an allow list would not see.
func checkAllowListHolds(c Command) error {
	if len(c.Env) > 0 {
		return backends.Refuse(rules.CodeOperator, "leave the variables out",
			"with an allow list no variable may be set, since one could start another program")
	}
	// cmd.exe finds operators inside what the rules read as quotes.
	if platform.Windows && strings.ContainsAny(c.Text, `&|<>^%\`) {
		return backends.Refuse(rules.CodeOperator, "leave them out, and write paths with /",
			"with an allow list, text for cmd.exe may hold none of %s", `& | < > ^ % \`)
	}
	return nil
}

const evaluatorSays = "the evaluator says: "

// evaluate records the evaluator's verdict, and returns a refusal unless that is to allow or to ask a person.
func (a *Authorizer) evaluate(ctx context.Context, ev evaluator.Evaluator, c Command) (*backends.Evaluation, error) {
	if ev.Model == nil {
		ev.Model = cmp.Or[evaluator.Model](c.Caller.Model, noModel{})
	}
	result, err := ev.Evaluate(ctx, evaluator.Input{
		Command: c.withSettings(), Dir: c.Dir, Purpose: c.Purpose, ForceConfirm: c.ForceConfirm, History: a.Recent,
	})
	if _, suspended := errors.AsType[*Suspended](err); suspended {
		return nil, err
	} else if err != nil {
		return nil, backends.Refuse("evaluator_failed", "check the profile's [evaluator] and its endpoint",
			"the command could not be evaluated: %v", err)
	}
	evaluation := &backends.Evaluation{
		Verdict: string(result.Verdict), Reasoning: result.Reasoning, Alternatives: result.Alternatives, ModelUsed: result.Used,
	}
	err = a.Audit(audit.Record{
		Kind: audit.KindApproval, JobID: c.JobID, Command: c.typed(), Dir: c.Dir, Reason: result.Reasoning, Secrets: c.Secrets,
		Details: map[string]any{"via": "evaluator", "verdict": result.Verdict},
	})
	switch {
	case err != nil, result.Verdict == evaluator.Allow, result.Verdict == evaluator.UserConfirm:
		return evaluation, err
	case result.Verdict == evaluator.AssistantConfirm:
		const fix = "check what it asks, then send the command again with the answer as its purpose"
		return evaluation, backends.Refuse("evaluator_question", fix, "%s%s", evaluatorSays, result.Reasoning)
	}
	fix := cmp.Or(strings.Join(result.Alternatives, "; or "), "find another way")
	return evaluation, backends.Refuse("evaluator_denied", fix, "%s%s", evaluatorSays, result.Reasoning)
}

type noModel struct{}

func (noModel) Complete(context.Context, string, string) (string, error) {
	return "", errors.New("the client does not offer sampling")
}
