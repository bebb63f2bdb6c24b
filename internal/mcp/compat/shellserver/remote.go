package shellserver

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/executor"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp/compat"
)

// remoteMode labels a command that was handed to the executor.
const remoteMode = "remote"

// executeRemotely has this server's rules and evaluator judge the command, and the executor's policy confine it.
func (t *Set) executeRemotely(ctx context.Context, r engine.Request, a executeArguments) (any, error) {
	request := executor.Request{Command: a.Command, ExecutionID: r.ID, WorkingDirectory: a.Dir, TimeoutSeconds: r.Timeout.Seconds(),
		CaptureStderr: &a.CaptureStderr, MaxOutputSize: a.MaxOutput, InputData: a.Input, Environment: a.Variables}
	if dir := t.currentDir(); a.Dir == "" && dir != cmp.Or(t.firstDir, t.engine.Workspace()) {
		request.WorkingDirectory = dir
	}
	if a.InputID != "" {
		input, err := t.openInput(a.InputID)
		if err != nil {
			return nil, err
		}
		defer input.Close()
		data, err := io.ReadAll(io.LimitReader(input, executor.MaxRequest+1)) // one byte too many, which is refused
		if request.InputData = string(data); err != nil {
			return nil, err
		}
	}
	if r.Labels[labelMode] = remoteMode; request.InputData != "" {
		r.Stdin = strings.NewReader(request.InputData) // for the approval and the log
	}
	var state executor.State
	receipt, err := t.engine.Delegate(ctx, r, t.remote.URL(), func(permitted backends.Receipt) (err error) {
		if permitted.Evaluation != nil {
			request.SafetyEvaluation, _ = json.Marshal(evaluationOf(permitted)) // plain data
		}
		state, err = t.remote.Start(ctx, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	out := t.remoteRecord(state)
	out.Status, out.Command, out.Evaluation, out.Created = "running", a.Command, evaluationOf(receipt), compat.Time(time.Now())
	out.ExitCode, out.Stdout, out.Stderr, out.TimeMS, out.Truncated = nil, nil, nil, nil, nil
	return out, nil
}

func (t *Set) getRemote(ctx context.Context, id string) (any, error) {
	state, err := t.remote.Get(ctx, id)
	if err != nil && backends.AsRefusal(err).Code == "not_found" {
		return nil, notFound("execution", id)
	}
	return t.remoteRecord(state), err
}

func (t *Set) remoteRecord(s executor.State) executionRecord {
	r := executionRecord{ID: s.ExecutionID, Command: s.Command, Status: s.Status, ExitCode: s.ExitCode, TimeMS: &s.ExecutionTimeMS, Stdout: &s.Stdout, Stderr: &s.Stderr,
		Truncated: &s.Truncated, Created: compat.Time(s.CreatedAt), Updated: compat.Time(s.UpdatedAt)}
	if len(s.SafetyEvaluation) > 0 {
		r.Evaluation = s.SafetyEvaluation
	}
	if s.Receipt == nil {
		return r
	}
	if r.Dir, r.Signal, r.Denials = s.Receipt.Cwd, s.Receipt.Outcome.Signal, s.Receipt.Denials; s.Receipt.Outcome.Reason == jobs.Timeout {
		r.Truncation, r.Truncated = "timeout", new(true)
	}
	if r.Isolation = t.isolationOf(*s.Receipt, ""); len(s.Receipt.Enforced) == 0 { // an executor that claims nothing gets credit for nothing
		r.Isolation = object{"kind": "host", "launcher": "direct", "missing": s.Receipt.MissingNames()}
	}
	if r.Isolation != nil {
		delete(r.Isolation, "provider_version") // that would be this machine's
		r.Isolation["attested_by"] = s.Receipt.AttestedBy
	}
	return r
}
