package shellserver

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/rules"
)

// fault is an error in the original's terms.
type fault struct {
	Code      string `json:"code"`
	Message   string `json:"message"`
	Category  string `json:"category"`
	Timestamp string `json:"timestamp"`
	Details   object `json:"details,omitempty"`
}

func (f *fault) Error() string { return f.Message }

func faultf(code, format string, args ...any) *fault {
	category, _, _ := strings.Cut(code, "_")
	if category == "SANDBOX" || category == "CUSTOM" {
		category = "SECURITY"
	}
	return &fault{Code: code, Message: fmt.Sprintf(format, args...), Category: category, Timestamp: compat.Time(time.Now())}
}

func notFound(kind, id string) *fault {
	f := faultf("RESOURCE_001", "%s with ID %.64s not found", kind, id)
	f.Details = object{"resourceType": kind, "id": fmt.Sprintf("%.64s", id)}
	return f
}

// codeOf translates one of the engine's refusals.
func (t *Set) codeOf(code string) string {
	switch code {
	case "unknown_job", "output_expired":
		return "RESOURCE_001"
	case jobs.CodeFull, "busy":
		return "RESOURCE_005"
	case "bad_cwd", "not_found", "not_executable", "job_ended", "stdin_closed", "wrong_program", "program_unknown", "taken_over", "input_full", "output_unavailable":
		return "EXECUTION_001"
	case rules.CodeBlocked, rules.CodeNotAllowed, rules.CodeOperator, rules.CodeOutside, rules.CodeUnparseable, rules.CodeRisk:
		return "SECURITY_001"
	case "no_backend":
		if !t.hasBwrap() {
			return "SANDBOX_UNAVAILABLE"
		}
		return "SANDBOX_CAPABILITY_MISSING"
	case "limit_unenforceable":
		return "SANDBOX_CAPABILITY_MISSING"
	case "no_workspace", "bad_path", "sandbox_lost":
		return "SANDBOX_SETUP_FAILED"
	}
	return "SYSTEM_001"
}

func (t *Set) faultOf(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	const guardFix = "look at the terminal, then send again with the right send_to"
	refusal := compat.Reworded(backends.AsRefusal(err), map[string]string{
		"wrong_program":      guardFix,
		"program_unknown":    guardFix,
		"line_too_long":      "send shorter lines, or use shell_execute with input_data",
		"evaluator_question": "check what it asks, then send the command with shell_execute, with the answer as its comment",
	})
	f := faultf(t.codeOf(refusal.Code), "%.4000s", refusal.Error())
	f.Details = object{"reason": refusal.Code}
	if refused, ok := errors.AsType[*engine.Refused](err); ok {
		if f.Details["receipt_id"] = refused.Receipt.ID; refused.Receipt.Evaluation != nil {
			f.Details["safety_evaluation"] = evaluationOf(refused.Receipt)
		}
	}
	return f
}

func (t *Set) fail(err error) (*mcp.Result, error) {
	if bad, ok := errors.AsType[*mcp.BadArgument](err); ok {
		return nil, mcp.ProtocolError(protocol.INTERNAL_ERROR, "Invalid arguments: "+bad.Error(), nil)
	}
	f := t.faultOf(err)
	result := mcp.Text(compat.JSON(f, "  "), f)
	result.IsError = true
	return result, nil
}

// hasBwrap reports whether there is a program where the original looks for bubblewrap, usable or not.
func (t *Set) hasBwrap() bool {
	places := []string{"/usr/bin/bwrap", "/bin/bwrap"}
	if t.bwrapPath != "" {
		places = []string{t.bwrapPath}
	}
	return slices.ContainsFunc(places, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// unavailable refuses a feature that the security mode rules out. An empty code names no feature, only running at all.
func (t *Set) unavailable(code, feature string) error {
	switch {
	case t.mode == "custom":
		return faultf("CUSTOM_MODE_MIGRATION_REQUIRED", "Nothing runs in the mode custom. Set %s to another, and state rules with --block or --allow-command", modeVariable)
	case t.mode == restrictive && code != "":
		return faultf(code, "%s cannot be used in restrictive mode", feature)
	}
	return nil
}
