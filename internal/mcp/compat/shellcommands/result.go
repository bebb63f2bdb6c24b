package shellcommands

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
)

// result is what both tools return. Every key of the contract's is always there.
type result struct {
	Mode       *string `json:"mode"`
	Status     string  `json:"status"`
	SessionID  *string `json:"session_id"`
	ExitCode   *int    `json:"exit_code"`
	Signal     *string `json:"signal"`
	Reason     *string `json:"termination_reason"`
	DurationMS int64   `json:"duration_ms"`
	Stdout     *string `json:"stdout"`
	Stderr     *string `json:"stderr"`
	Output     *string `json:"output"`
	Truncated  bool    `json:"truncated"`
	Dropped    struct {
		Stdout int64 `json:"stdout"`
		Stderr int64 `json:"stderr"`
		Output int64 `json:"output"`
	} `json:"dropped_bytes"`
	Error *string `json:"error"`
	compat.Remarks
}

func outputSchema() json.RawMessage {
	type object = map[string]any
	of := func(kind string) object { return object{"type": kind} }
	nullable := func(kind string, values ...any) object {
		node := object{"type": []string{kind, "null"}}
		if len(values) > 0 {
			node["enum"] = append(values, nil)
		}
		return node
	}
	whole := func(properties object) object {
		return object{"type": "object", "properties": properties, "required": slices.Sorted(maps.Keys(properties))}
	}
	text, count := nullable("string"), of("integer")
	properties := object{
		"mode": nullable("string", "pipes", "pty"), "status": object{"type": "string", "enum": []string{"running", "exited", "error"}},
		"session_id": text, "exit_code": nullable("integer"), "signal": text, "duration_ms": count,
		"termination_reason": nullable("string", "exit", "signal", "terminated", "killed", "timeout", "cancelled", "idle_timeout"),
		"stdout":             text, "stderr": text, "output": text, "truncated": of("boolean"), "error": text,
		"dropped_bytes": whole(object{"stdout": count, "stderr": count, "output": count}),
	}
	schema := whole(properties)
	maps.Copy(properties, object{"denials": object{"type": "array", "items": of("object")}, "notices": object{"type": "array", "items": of("string")}, "unconfined": of("boolean")})
	raw, _ := json.Marshal(schema) // plain data
	return raw
}

func mode(pty bool) *string {
	if pty {
		return new("pty")
	}
	return new("pipes")
}

// take returns the newest of a stream's unread output, and how many bytes before that were passed over. While the job
// runs, half a character stays for the next result.
func (t *Set) take(receipt backends.Receipt, stream string, offset *int64) (output string, dropped int64, err error) {
	chunk, err := compat.Tail(t.history, receipt.ID, stream, *offset, t.outputBytes)
	if err != nil {
		return "", 0, err
	}
	data := chunk.Data
	if receipt.Outcome.Status == jobs.Running {
		data = data[:jobs.WholeRunes(data)]
	}
	dropped = chunk.Offset - *offset
	*offset = chunk.Offset + int64(len(data))
	return string(data), dropped, nil
}

// resultOf drains the session's output.
func (t *Set) resultOf(s *process, receipt backends.Receipt) result {
	o := receipt.Outcome
	ended := o.Status != jobs.Running
	r := result{Mode: mode(s.job.Terminal()), Status: o.Status, Remarks: compat.RemarksOf(receipt),
		DurationMS: cmp.Or(receipt.Ended, time.Now()).Sub(receipt.Started).Milliseconds()}
	r.Notices, s.told = r.Notices[min(s.told, len(r.Notices)):], len(r.Notices)
	stdout, droppedOut, lostOut := t.take(receipt, record.Stdout, &s.offsets[0])
	stderr, droppedErr, lostErr := t.take(receipt, record.Stderr, &s.offsets[1])
	if lost := cmp.Or(lostOut, lostErr); lost != nil {
		r.Notices = append(slices.Clip(r.Notices), "the output could not be read: "+lost.Error())
	}
	if r.Truncated = droppedOut+droppedErr > 0; s.job.Terminal() {
		r.Output, r.Dropped.Output = &stdout, droppedOut
	} else {
		r.Stdout, r.Stderr, r.Dropped.Stdout, r.Dropped.Stderr = &stdout, &stderr, droppedOut, droppedErr
	}
	if !ended {
		r.SessionID = &receipt.ID
		return r
	}
	r.ExitCode, r.Reason = o.ExitCode, new(reason(o, s.asked))
	if o.Signal != "" && s.job.Terminal() {
		r.Signal = new(strconv.Itoa(*o.ExitCode - 128))
	} else if o.Signal != "" {
		r.Signal, r.ExitCode = &o.Signal, nil
	}
	return r
}

// reason blames an interrupt only for an end that it caused.
func reason(o backends.Outcome, asked string) string {
	switch {
	case o.Reason == jobs.Killed && asked == "terminate", asked == "interrupt" && o.ExitCode != nil && *o.ExitCode == 130:
		return "terminated"
	case o.Reason == jobs.Idle:
		return "idle_timeout"
	case o.Reason == jobs.OOM:
		return jobs.Killed
	}
	return o.Reason
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func (r result) wrap() *mcp.Result {
	out := mcp.Text(r.text(), r)
	out.IsError = r.Status != jobs.Running && (value(r.Reason) != jobs.Exit || value(r.ExitCode) != 0)
	return out
}

func (r result) text() string {
	if r.Error != nil {
		return "Error: " + *r.Error
	}
	parts := []string{value(r.Stdout) + value(r.Output)}
	add := func(when bool, format string, args ...any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(value(r.Stderr) != "", "stderr:\n%s", value(r.Stderr))
	add(r.Truncated, "[%d earlier output bytes dropped]", r.Dropped.Stdout+r.Dropped.Stderr+r.Dropped.Output)
	for _, denial := range r.Denials {
		add(true, "[denied] %s", denial)
	}
	for _, notice := range r.Notices {
		add(true, "[notice] %s", notice)
	}
	add(r.Unconfined, "[unconfined: run on the host, with no sandbox]")
	how := value(r.Reason)
	if how == jobs.Exit {
		how = fmt.Sprint("exit code ", value(r.ExitCode))
	} else if r.Signal != nil {
		how += " (" + *r.Signal + ")"
	}
	add(r.SessionID != nil, "[process running; session_id=%s]", value(r.SessionID))
	add(r.SessionID == nil, "[process completed: %s; %d ms]", how, r.DurationMS)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// fail words an error that came before a mode was known.
func fail(err error) (*mcp.Result, error) {
	if bad, ok := errors.AsType[*mcp.BadArgument](err); ok {
		out := mcp.Text("MCP error -32602: Invalid arguments: "+bad.Error(), nil)
		out.IsError = true
		return out, nil
	}
	return result{Status: "error", Error: new(err.Error())}.wrap(), nil
}

// failIn words an error of a command whose mode is known. It passes on those that are not a result's to tell.
func failIn(pty bool, err error) (*mcp.Result, error) {
	_, bad := errors.AsType[*mcp.BadArgument](err)
	if _, suspended := errors.AsType[*authorize.Suspended](err); bad || suspended {
		return nil, err
	}
	if refusal, ok := errors.AsType[*backends.Refusal](err); ok {
		err = compat.Reworded(refusal, map[string]string{
			"stdin_closed":       "run the command again with close_stdin set to false, or with pty",
			"evaluator_question": "check what it asks, then send the command again with the answer in a shell comment",
		})
	}
	return result{Mode: mode(pty), Status: "error", Error: new(err.Error())}.wrap(), nil
}
