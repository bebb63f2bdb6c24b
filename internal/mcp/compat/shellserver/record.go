package shellserver

import (
	"cmp"
	"strconv"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
	"bulkhead/policy"
)

// executionRecord is the original's execution record. What does not apply is absent.
type executionRecord struct {
	ID         string            `json:"execution_id"`
	Command    string            `json:"command"`
	Status     string            `json:"status"`
	ExitCode   *int              `json:"exit_code,omitempty"`
	Signal     string            `json:"signal,omitempty"`
	PID        int               `json:"process_id,omitempty"`
	TerminalID string            `json:"terminal_id,omitempty"`
	TimeMS     *int64            `json:"execution_time_ms,omitempty"`
	Stdout     *string           `json:"stdout,omitempty"`
	Stderr     *string           `json:"stderr,omitempty"`
	Dir        string            `json:"working_directory,omitempty"`
	DefaultDir string            `json:"default_working_directory,omitempty"`
	DirChanged bool              `json:"working_directory_changed"`
	Variables  map[string]string `json:"environment_variables,omitempty"`
	Created    string            `json:"created_at,omitempty"`
	Started    string            `json:"started_at,omitempty"`
	Completed  string            `json:"completed_at,omitempty"`
	Updated    string            `json:"updated_at,omitempty"`

	OutputID     string   `json:"output_id,omitempty"`
	Truncated    *bool    `json:"output_truncated,omitempty"`
	Truncation   string   `json:"truncation_reason,omitempty"`
	OutputStatus object   `json:"output_status,omitempty"`
	Transition   string   `json:"transition_reason,omitempty"`
	Message      string   `json:"message,omitempty"`
	NextSteps    []string `json:"next_steps,omitempty"`
	Guidance     object   `json:"guidance,omitempty"`

	Isolation  object            `json:"execution_isolation,omitempty"`
	Evaluation any               `json:"safety_evaluation,omitempty"`
	Denials    []backends.Denial `json:"denials,omitempty"`
	Notices    []string          `json:"notices,omitempty"`
}

func statusOf(o backends.Outcome) string {
	switch {
	case o.Status == jobs.Running, o.Reason == jobs.Detached:
		return "running"
	case o.Reason == jobs.Timeout:
		return "timeout"
	case o.Reason == jobs.Exit:
		return "completed"
	}
	return "failed"
}

// record describes an execution as its receipt has it. The output is read afterwards, so that of an ended job is whole.
func (t *Set) record(receipt backends.Receipt, withOutput bool) (executionRecord, error) {
	stored, err := t.history.Record(receipt.ID)
	if err != nil {
		return executionRecord{}, err
	}
	labels, o := stored.Labels, receipt.Outcome
	r := executionRecord{ID: receipt.ID, Command: cmp.Or(labels[labelTyped], receipt.Command), Status: statusOf(o), ExitCode: o.ExitCode, Signal: o.Signal, PID: stored.PID,
		Dir: labels[labelDir], DefaultDir: labels[labelDefault], DirChanged: labels[labelDir] != labels[labelDefault],
		Created: compat.Time(receipt.Started), Started: compat.Time(receipt.Started), Completed: compat.Time(receipt.Ended),
		Isolation: t.isolationOf(receipt, labels[labelAccess]), Evaluation: evaluationOf(receipt), Denials: receipt.Denials, Notices: receipt.Notices}
	if x, ok := t.executions.Get(receipt.ID); ok {
		r.Variables = x.variables
		r.Transition, _ = x.transition.Load().(string)
	}
	switch {
	case o.Status == jobs.Refused:
		r.Message = stored.Note
		return r, nil
	case stored.Terminal:
		r.Status, r.TerminalID, r.ExitCode, r.Signal, r.Completed = "completed", r.ID, nil, "", r.Started
		return r, nil
	case o.Status != jobs.Running && !receipt.Ended.IsZero():
		r.TimeMS = new(receipt.Ended.Sub(receipt.Started).Milliseconds())
	case r.Transition != "":
		r.TimeMS = new(time.Since(receipt.Started).Milliseconds())
	}
	if r.Status == "running" && r.Transition == "" && !t.streaming {
		return r, nil
	}
	if t.addOutput(&r, stored, o, withOutput); labels[labelMode] == "detached" && !compat.Unconfined(receipt) {
		r.Message = "The command runs in a sandbox, so it will end with the server."
	}
	return r, nil
}

func (t *Set) addOutput(r *executionRecord, stored store.Record, o backends.Outcome, inline bool) {
	joined, err := t.join(stored)
	if err != nil {
		r.OutputStatus = object{"complete": false, "available_via_output_id": false, "reason": "persistence_failure"}
		r.Message = "The output is no longer retained."
		return
	}
	most, _ := strconv.Atoi(stored.Labels[labelMost])
	cut := max(joined.Stdout, joined.Stderr) > int64(most)
	head := func(stream string, size int64) *string {
		if size == 0 {
			return new("")
		}
		chunk, _ := t.history.Output(r.ID, stream, 0, most) // if it has just gone, it counts as cut
		if short := int64(len(chunk.Data)) < size; short || r.Status == "running" {
			chunk.Data, cut = chunk.Data[:jobs.WholeRunes(chunk.Data)], cut || short
		}
		return new(string(chunk.Data))
	}
	if inline {
		r.Stdout, r.Stderr = head(record.Stdout, joined.Stdout), head(record.Stderr, joined.Stderr)
	}
	switch {
	case r.Status == "timeout":
		r.Truncation, r.Message = "timeout", "The command was stopped at its timeout."
	case r.Transition != "" && r.Status == "running":
		r.Truncation, r.Message = "background_transition", "The command goes on in the background."
	case cut:
		r.Truncation, r.Message = "size_limit", "The output is over max_output_size, so only its start is shown."
	case o.Reason == jobs.Cancelled || o.Reason == jobs.Killed:
		r.Truncation, r.Message = "user_interrupt", "The command was stopped."
	case o.Reason == jobs.OOM:
		r.Truncation, r.Message = "error", "The command was killed at its memory limit."
	}
	complete := r.Truncation == "" && r.Status != "running"
	r.OutputID, r.Truncated, r.OutputStatus = r.ID, new(r.Truncation != ""), object{"complete": complete, "available_via_output_id": true}
	if r.Truncation != "" {
		r.OutputStatus["reason"], r.OutputStatus["recommended_action"] = r.Truncation, "use_read_execution_output"
	}
	r.advise(complete)
}

func (r *executionRecord) advise(complete bool) {
	if !complete {
		r.NextSteps = []string{"read_execution_output with this output_id pages through the output"}
	}
	r.Guidance = object{"pipeline_usage": "Pass this output_id to shell_execute as input_output_id, to make it a command's stdin.",
		"suggested_commands": []string{"tail -n 50", "grep -n PATTERN", "wc -l"}}
	if r.Status == "running" {
		r.NextSteps = append(r.NextSteps, "process_get_execution tells when it has ended", "terminal_close with this execution_id as terminal_id stops it")
		r.Guidance["background_processing"] = object{"status_check": "Call process_get_execution.", "monitoring": "The output_id grows while the command runs."}
	}
}

// isolationOf has the original's keys, and then the receipt in brief.
func (t *Set) isolationOf(r backends.Receipt, access string) object {
	if r.Backend == "" {
		return nil
	}
	isolation := object{"kind": "host", "launcher": "direct", "backend": r.Backend, "receipt_id": r.ID, "missing": r.MissingNames()}
	if compat.Unconfined(r) {
		return isolation
	}
	isolation["kind"], isolation["launcher"], isolation["provider_version"] = "sandbox", r.Backend, "bulkhead "+t.Version
	isolation["profile"], isolation["network_access"] = r.Profile, r.Network
	if r.Backend == "bubblewrap" {
		isolation["launcher"], isolation["provider_version"] = "bwrap", t.bwrapVersion()
	}
	if name := map[policy.Access]string{policy.ReadOnly: "read-only", policy.ReadWrite: "read-write", policy.Review: "review"}[policy.Access(access)]; name != "" {
		isolation["workspace_access"] = name
	}
	return isolation
}

// confirmation says how a person answered for a command: confirmed, declined, timeout, or "" if nobody was asked.
func confirmation(r backends.Receipt) string {
	switch refusal := cmp.Or(r.Outcome.Refusal, &backends.Refusal{}); {
	case r.Approval != nil:
		return "confirmed"
	case refusal.Code == "approval_denied":
		return "declined"
	case refusal.Code == "approval_pending":
		return "timeout"
	}
	return ""
}

// evaluationOf returns nil for a command that no evaluator saw.
func evaluationOf(r backends.Receipt) any {
	e := r.Evaluation
	if e == nil {
		return nil
	}
	evaluation := object{"evaluation_result": e.Verdict, "reasoning": e.Reasoning, "llm_evaluation_used": e.ModelUsed}
	if len(e.Alternatives) > 0 {
		evaluation["suggested_alternatives"] = e.Alternatives
	}
	if status := confirmation(r); status != "" {
		at := cmp.Or(r.Approval, &backends.Approval{At: r.Ended}).At
		evaluation["elicitation_result"] = object{"status": status, "question_asked": e.Reasoning, "timestamp": compat.Time(at),
			"user_response": object{"confirmed": r.Approval != nil}}
	}
	if e.Verdict == "ai_assistant_confirm" {
		evaluation["next_action"] = object{"instruction": e.Reasoning, "method": "shell_execute",
			"expected_outcome": "the command is judged again, with your answer as its comment"}
	}
	return evaluation
}
