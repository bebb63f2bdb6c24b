package mcpexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
)

// The log and the alerts cover all of a user's workspaces. A model is shown only its own.
func (s *server) addAuditTools() {
	add(s, "generate_audit_report", looks, "Sum up this workspace's audit log for a period.", s.report)
	add(s, "export_logs", looks, "Export this workspace's commands, and the input sent to them, from the audit log.", s.export)
	add(s, "get_alerts", looks, "List this workspace's alerts, newest first.", s.listAlerts)
	add(s, "acknowledge_alert", adjusts, "Mark an alert as seen.", s.acknowledge)
}

func (s *server) period(start, end string) (f audit.Filter, err error) {
	f.Workspace = s.engine.Workspace()
	if f.Since, err = audit.ParseTime(start, time.Now().UTC()); err != nil {
		return f, fmt.Errorf("startDate: %w", err)
	}
	if f.Until, err = audit.ParseUntil(end, time.Now().UTC()); err != nil {
		return f, fmt.Errorf("endDate: %w", err)
	}
	return f, s.engine.Err()
}

// pastDamage lets a reading of a damaged log stand, since it holds all the other records.
func pastDamage(err error) error {
	if _, damaged := errors.AsType[*audit.BadRecord](err); damaged {
		log(logging.Error, "mcp-server", "the audit log is damaged; run `bulkhead audit verify`", "error", err)
		return nil
	}
	return err
}

func (s *server) report(_ context.Context, _ *mcp.Call, a struct {
	Start string `json:"startDate" required:"true" min:"1" doc:"An ISO date or time."`
	End   string `json:"endDate" required:"true" min:"1" doc:"An ISO date or time, inclusive."`
	Type  string `json:"reportType" default:"standard" enum:"standard,compliance"`
}) (any, error) {
	filter, err := s.period(a.Start, a.End)
	if err != nil {
		return nil, err
	}
	t, err := audit.Report(s.audit.Dir(), filter)
	counts := func(key string, counts []audit.Count) []object {
		return mapped(counts, func(c audit.Count) object { return object{key: c.Name, "count": c.Count} })
	}
	timeRange := object{"start": compat.Time(filter.Since), "end": compat.Time(filter.Until)}
	report := object{"timeRange": timeRange, "totalCommands": t.Commands, "successfulCommands": t.Succeeded, "failedCommands": t.Failed + t.Refused,
		"securityViolations": t.Refused, "topCommands": counts("command", t.TopCommands), "riskDistribution": t.Risk}
	if a.Type == "compliance" {
		// The totals cover the whole log. Only the lists of entries are held in memory.
		most := s.settings().Logging.Audit.MaxInMemory
		t.EventsOmitted += max(0, len(t.Refusals)-most) + max(0, len(t.PrivilegedOperations)-most)
		t.Refusals = latest(t.Refusals, most)
		t.PrivilegedOperations = latest(t.PrivilegedOperations, most)
		report = object{"timeRange": timeRange, "userActivity": counts("user", t.Users), "sessionActivity": counts("session", t.Sessions),
			"summary": object{"totalCommands": t.Commands, "privilegedCommands": t.Privileged, "fileModifications": t.FileModifications,
				"networkOperations": t.NetworkOperations, "securityViolations": t.Refused},
			"securityEvents": mapped(t.Refusals, func(e audit.Event) object {
				return object{"timestamp": compat.Time(e.Time), "command": e.Command, "reason": e.Reason, "riskLevel": e.Risk, "userId": e.User, "sessionId": e.Session}
			}),
			"privilegedOperations": mapped(t.PrivilegedOperations, func(e audit.Event) object {
				return object{"timestamp": compat.Time(e.Time), "command": e.Command, "userId": e.User, "sessionId": e.Session, "success": e.Succeeded}
			})}
		if t.EventsOmitted > 0 {
			report["eventsOmitted"] = t.EventsOmitted
		}
	}
	return object{"reportType": a.Type, "timeRange": timeRange, "report": report}, pastDamage(err)
}

const maxExport = 8 << 20

// exported is a document that must fit in one reply.
type exported struct{ strings.Builder }

func (e *exported) Write(p []byte) (int, error) {
	if e.Len()+len(p) > maxExport {
		return 0, fmt.Errorf("the export is over %d MiB; give a shorter period or a sessionId, or use `bulkhead audit export`", maxExport>>20)
	}
	return e.Builder.Write(p)
}

func (s *server) export(_ context.Context, _ *mcp.Call, a struct {
	Format  string `json:"format" required:"true" enum:"json,csv,xml"`
	Start   string `json:"startDate" doc:"An ISO date or time. It needs endDate."`
	End     string `json:"endDate" doc:"An ISO date or time. It needs startDate."`
	Session string `json:"sessionId" doc:"One server's id, as get_context shows it."`
}) (any, error) {
	if a.Start == "" || a.End == "" {
		a.Start, a.End = "", ""
	}
	filter, err := s.period(a.Start, a.End)
	if err != nil {
		return nil, err
	}
	filter.Session, filter.Kinds = a.Session, []audit.Kind{audit.KindExit, audit.KindRefusal, audit.KindInput}
	layout := audit.Layout{Entry: entryOf, Row: rowOf, Element: "log", Open: "<auditLogs>\n<exportDate>" + compat.Time(time.Now()) + "</exportDate>\n<logs>",
		Close: func(count int) string {
			return fmt.Sprintf("</logs>\n<totalEntries>%d</totalEntries>\n</auditLogs>", count)
		}}
	var out exported
	err = layout.Export(&out, s.audit.Dir(), a.Format, filter)
	return out.String(), pastDamage(err)
}

// outcomeOf shows a refusal as a command that failed.
func outcomeOf(r *audit.Record) (exitCode int, commandType string) {
	if r.ExitCode == nil {
		return 1, "error"
	}
	return *r.ExitCode, cmp.Or(r.Category, "general")
}

// inputType is the commandType of what was sent to a session, which has no outcome of its own.
const inputType = "session-input"

// inputOf shows what was sent. The keys of a person who took the terminal over are not the model's to read.
func inputOf(r *audit.Record) string {
	switch {
	case r.Signal != "":
		return "[" + r.Signal + "]"
	case r.Details["person"] == true:
		return "[typed by a person]"
	case r.Hidden:
		return "[typed with echo off]"
	}
	return strings.TrimRight(r.Input, "\r\n")
}

func inputEntryOf(r *audit.Record) object {
	return object{
		"id": fmt.Sprintf("%s-%d", r.JobID, r.Seq), "timestamp": compat.Time(r.Time), "sessionId": r.Session, "userId": r.User,
		"command":       inputOf(r),
		"context":       object{"sessionId": r.JobID},
		"securityCheck": object{"allowed": true},
		"result": object{
			"stdout": "", "stderr": "", "exitCode": nil,
			"metadata": object{"executionTime": 0, "commandType": inputType},
			"summary":  object{"success": true, "mainResult": "It was sent to the session."},
		},
	}
}

func entryOf(r *audit.Record) any {
	if r.Kind == audit.KindInput {
		return inputEntryOf(r)
	}
	exitCode, commandType := outcomeOf(r)
	check := object{"allowed": r.Kind != audit.KindRefusal, "riskLevel": r.Risk}
	summary := summarize(r.Stdout, r.Stderr, r.Succeeded(), true)
	if r.Kind == audit.KindRefusal {
		check["reason"], summary = r.Reason, r.Reason
	}
	return object{"id": r.JobID, "timestamp": compat.Time(r.Time), "sessionId": r.Session, "userId": r.User, "command": r.Command, "aiIntent": r.Purpose,
		"context": object{"sessionId": r.Session, "workingDirectory": r.Dir, "aiIntent": r.Purpose}, "securityCheck": check, "receipt": r.Receipt,
		"result": object{"stdout": r.Stdout, "stderr": r.Stderr, "exitCode": exitCode, "metadata": object{"executionTime": r.DurationMS, "commandType": commandType},
			"summary": object{"success": r.Succeeded(), "mainResult": summary}}}
}

func rowOf(r *audit.Record) []audit.Cell {
	code, commandType := outcomeOf(r)
	command, exitCode, success := r.Command, strconv.Itoa(code), r.Succeeded()
	if r.Kind == audit.KindInput {
		command, exitCode, success, commandType = inputOf(r), "", true, inputType
	}
	return []audit.Cell{
		{Name: "timestamp", Text: compat.Time(r.Time)},
		{Name: "sessionId", Text: r.Session},
		{Name: "userId", Text: r.User},
		{Name: "command", Text: command},
		{Name: "exitCode", Text: exitCode},
		{Name: "riskLevel", Text: r.Risk},
		{Name: "success", Text: strconv.FormatBool(success)},
		{Name: "executionTime", Text: strconv.FormatInt(r.DurationMS, 10)},
		{Name: "commandType", Text: commandType},
	}
}

func (s *server) alerts(filter alerts.Filter) ([]alerts.Alert, error) {
	list, err := s.audit.Alerts().List(filter)
	return slices.DeleteFunc(list, func(a alerts.Alert) bool { return a.Record.Workspace != s.engine.Workspace() }), err
}

func (s *server) listAlerts(_ context.Context, call *mcp.Call, a struct {
	Severity     string `json:"severity" enum:"low,medium,high,critical"`
	Acknowledged *bool  `json:"acknowledged"`
	Limit        int    `json:"limit" min:"0"`
}) (any, error) {
	list, err := s.alerts(alerts.Filter{Severity: alerts.Severity(a.Severity), Acknowledged: a.Acknowledged})
	list = list[:min(len(list), cmp.Or(a.Limit, len(list)))]
	return object{"count": len(list), "filters": pick(treeOf(a), call.Arguments()), "alerts": mapped(list, func(alert alerts.Alert) object {
		e := alert.Record
		shown := object{"id": alert.ID, "ruleId": alert.RuleID, "ruleName": alert.RuleName, "severity": alert.Severity, "message": alert.Message,
			"timestamp": compat.Time(alert.Time), "acknowledged": alert.Acknowledged, "logEntry": object{"id": e.JobID, "timestamp": compat.Time(e.Time),
				"sessionId": e.Session, "userId": e.User, "command": e.Command, "securityCheck": object{"riskLevel": e.Risk, "reason": e.Reason}}}
		if alert.Acknowledged {
			shown["acknowledgedBy"], shown["acknowledgedAt"] = alert.AcknowledgedBy, compat.Time(alert.AcknowledgedAt)
		}
		return shown
	})}, err
}

func (s *server) acknowledge(_ context.Context, _ *mcp.Call, a struct {
	ID string `json:"alertId" required:"true"`
	By string `json:"acknowledgedBy" required:"true" min:"1" max:"200"`
}) (any, error) {
	result := object{"success": false, "alertId": a.ID, "acknowledgedBy": a.By, "message": "The alert was not found, or has been acknowledged already."}
	open, err := s.alerts(alerts.Filter{Acknowledged: new(false)})
	if err != nil || !slices.ContainsFunc(open, func(alert alerts.Alert) bool { return alert.ID == a.ID }) {
		return result, err
	}
	// The name is only the client's word, and the log says so.
	if err := s.audit.Append(audit.Record{Kind: audit.KindApproval, Command: "acknowledge " + a.ID, Details: object{"kind": "alert", "via": "client", "by": a.By}}); err != nil {
		return nil, err
	}
	acknowledged, err := s.audit.Alerts().Acknowledge(a.ID, a.By)
	if acknowledged {
		result["success"], result["message"] = true, "The alert was acknowledged."
	}
	return result, err
}
