package mcpexec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/audit"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/policy"
)

const needsApproval = " Going beyond what the server started with needs a person's approval."

func (s *server) addConfigurationTools() {
	add(s, "get_configuration", looks, "Show the current settings.", s.getConfiguration)
	add(s, "update_configuration", destroys, "Change some settings of one section."+needsApproval, s.updateConfiguration)
	add(s, "reset_configuration", destroys, "Return settings to what the server started with.", s.resetConfiguration)
	add(s, "get_configuration_history", looks, "List the latest changes of settings, oldest first.", s.configurationHistory)
	add(s, "rollback_configuration", destroys, "Restore the values from before one change."+needsApproval, s.rollback)
	add(s, "get_security_status", looks, "Describe the sandbox, the limits and the rules in force.", s.securityStatus)
	add(s, "manage_blocked_commands", destroys, "Add, remove or list blocked commands."+needsApproval, s.manageBlocked)
	add(s, "manage_allowed_directories", destroys, "Add, remove or list allowed directories. An empty list allows all that the sandbox does."+needsApproval, s.manageAllowed)
	add(s, "get_audit_config", looks, "Show the audit log's settings and where it is.", s.auditConfig)

	add(s, "update_security_config", destroys, "Change the level, the lists or the sandbox."+needsApproval,
		tune[securityArguments](s, "security", "newConfig"))
	add(s, "update_resource_limits", destroys, "Change the limits on each command."+needsApproval, s.updateLimits)
	add(s, "update_mcp_logging", adjusts, "Change which log messages the client gets.",
		tune[mcpLogOptions](s, "logging.mcpLogging", "mcpLogging"))
	add(s, "update_audit_logging", destroys, "Change how long records and alerts are kept, and how alerts are raised."+needsApproval,
		tune[alertArguments](s, "logging.audit", "audit"))
	add(s, "update_audit_config", destroys, "Change what the audit log records and for how long."+needsApproval, s.updateAudit)
	add(s, "update_session_limits", adjusts, "Change the limits on sessions.", tune[sessionLimits](s, "sessions", "sessions"))
	add(s, "update_terminal_viewer", adjusts, "Change the viewer's settings. Another token, or a host that is not loopback, needs a person's approval.",
		tune[viewerOptions](s, "terminalViewer", "terminalViewer"))
	add(s, "update_output_formatting", adjusts, "Change how output is cleaned, cut and parsed.", tune[output](s, "output", "output"))
	add(s, "update_display_options", adjusts, "Change which parts a result has.", tune[display](s, "display", "display"))
	add(s, "update_context_config", adjusts, "Change what lasts between commands and between servers.", tune[continuity](s, "context", "context"))
	add(s, "update_lifecycle_config", adjusts, "Change when and how the server ends.", tune[lifecycle](s, "lifecycle", "lifecycle"))
}

// In these, the tag `to` is the setting's own key, where the argument has another name.
type (
	securityArguments struct {
		SecurityLevel      string     `json:"securityLevel" to:"level" enum:"strict,moderate,permissive" doc:"Another name for level."`
		Level              string     `json:"level" enum:"strict,moderate,permissive"`
		ConfirmDangerous   bool       `json:"confirmDangerous" doc:"Hold dangerous commands for confirm_command."`
		Sandboxing         sandboxing `json:"sandboxing"`
		BlockedCommands    []string   `json:"blockedCommands" doc:"Replaces the list."`
		AllowedDirectories []string   `json:"allowedDirectories" doc:"Replaces the list."`
	}
	alertArguments struct {
		Retention        int64 `json:"retention" doc:"Days for which records are kept."`
		Monitoring       bool  `json:"monitoringEnabled" to:"monitoring.enabled"`
		Desktop          bool  `json:"desktopNotifications" to:"monitoring.desktopNotifications.enabled"`
		AlertRetention   int64 `json:"alertRetention" to:"monitoring.alertRetention" doc:"Days for which alerts are kept."`
		MaxAlertsPerHour int   `json:"maxAlertsPerHour" to:"monitoring.maxAlertsPerHour"`
	}
	auditArguments struct {
		LogLevel     string `json:"logLevel" enum:"debug,info,warn,error"`
		Retention    int64  `json:"retention" doc:"Days for which records are kept."`
		LogFile      string `json:"logFile" doc:"Needs a restart, as logDirectory does."`
		LogDirectory string `json:"logDirectory"`
	}
)

// tune returns the handler of a tool whose arguments are the settings under a path.
func tune[Arguments any](s *server, path, key string) func(context.Context, *mcp.Call, Arguments) (any, error) {
	return func(ctx context.Context, call *mcp.Call, arguments Arguments) (any, error) {
		return s.tuneSection(ctx, call, path, key, givenSettings(call, arguments))
	}
}

// givenSettings returns those arguments that were sent, under the keys of their settings.
func givenSettings[Arguments any](call *mcp.Call, arguments Arguments) object {
	given := pick(treeOf(arguments), call.Arguments())
	values := object{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Arguments]()) {
		if value, ok := given[field.Tag.Get("json")]; ok {
			put(values, strings.Split(cmp.Or(field.Tag.Get("to"), field.Tag.Get("json")), "."), value)
		}
	}
	return values
}

// tuneSection changes the settings under a path. Its result has their new values under key.
func (s *server) tuneSection(ctx context.Context, call *mcp.Call, path, key string, values object) (object, error) {
	keys := strings.Split(path, ".")
	next, err := s.change(ctx, call, func(*settings) object { return nest(keys, values) })
	if err != nil {
		return unchanged(err)
	}
	return done("The settings were updated.", object{key: at(treeOf(next), keys...)}), nil
}

// unchanged makes a result of a change that would have had no effect, and passes any other error on.
func unchanged(err error) (object, error) {
	if _, ok := errors.AsType[*notApplied](err); ok {
		return object{"success": false, "message": err.Error(), "timestamp": compat.Time(time.Now())}, nil
	}
	return nil, err
}

const howToMoveTheLog = "a running server cannot move its audit log; restart it with " + prefix + "LOG_DIR or " + prefix + "AUDIT_LOG set"

// updateAudit applies what it can. The log's place is the operator's to choose, so a new one is named as not applied.
func (s *server) updateAudit(ctx context.Context, call *mcp.Call, a auditArguments) (any, error) {
	values := givenSettings(call, a)
	current := treeOf(s.settings().Logging.Audit)
	var ignored []string
	for _, key := range []string{"logDirectory", "logFile"} {
		if value, given := values[key]; given && value != current[key] {
			ignored = append(ignored, key)
		}
		delete(values, key)
	}
	var result object
	var err error
	if len(values) == 0 && len(ignored) > 0 {
		result, err = unchanged(&notApplied{howToMoveTheLog})
	} else {
		result, err = s.tuneSection(ctx, call, "logging.audit", "updatedConfig", values)
	}
	if err != nil {
		return nil, err
	}
	result["currentLogFile"] = audit.CurrentFile(s.audit.Dir())
	result["note"] = howToMoveTheLog
	if len(ignored) > 0 {
		result["notApplied"] = ignored
	}
	return result, nil
}

func put(into object, path []string, value any) {
	if len(path) == 1 {
		into[path[0]] = value
		return
	}
	if into[path[0]] == nil {
		into[path[0]] = object{}
	}
	put(at(into, path[0]), path[1:], value)
}

// done is the result of a change.
func done(message string, fields ...object) object {
	result := object{"success": true, "message": message, "timestamp": compat.Time(time.Now())}
	for _, more := range fields {
		for key, value := range more {
			result[key] = value
		}
	}
	return result
}

type sectionOrAll struct {
	Section string `json:"section" default:"all" enum:"security,logging,sessions,output,display,context,lifecycle,terminalViewer,all"`
}

// of returns the sections that are meant, by name.
func (a sectionOrAll) of(s *settings) object {
	if tree := treeOf(s); a.Section != "all" {
		return object{a.Section: tree[a.Section]}
	}
	return treeOf(s)
}

func (s *server) getConfiguration(_ context.Context, _ *mcp.Call, a sectionOrAll) (any, error) {
	return object{"section": a.Section, "configuration": a.of(s.settings()), "timestamp": compat.Time(time.Now())}, nil
}

func (s *server) updateConfiguration(ctx context.Context, call *mcp.Call, a struct {
	Section  string `json:"section" required:"true" enum:"security,logging,sessions,output,display,context,lifecycle,terminalViewer"`
	Settings object `json:"settings" required:"true" doc:"Keys as get_configuration shows them. The others keep their values."`
}) (any, error) {
	_, err := s.change(ctx, call, func(*settings) object { return object{a.Section: a.Settings} })
	return done("The section "+a.Section+" was updated.", object{"section": a.Section, "changes": a.Settings}), err
}

func (s *server) resetConfiguration(ctx context.Context, call *mcp.Call, a sectionOrAll) (any, error) {
	original := a.of(&s.startup)
	names := slices.DeleteFunc(sections(), func(name string) bool { return original[name] == nil })
	_, err := s.change(ctx, call, func(*settings) object { return original })
	return done("The settings are those that the server started with.", object{"resetSections": names}), err
}

func (s *server) configurationHistory(_ context.Context, _ *mcp.Call, a struct {
	Limit int `json:"limit" default:"10" min:"0"`
}) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return object{"history": append([]change{}, latest(s.pastChanges, a.Limit)...), "totalChanges": len(s.pastChanges), "limit": a.Limit}, nil
}

func (s *server) rollback(ctx context.Context, call *mcp.Call, a struct {
	ChangeID string `json:"changeId" required:"true" doc:"An id from get_configuration_history."`
}) (any, error) {
	s.mu.Lock()
	changes := s.pastChanges
	s.mu.Unlock()
	i := slices.IndexFunc(changes, func(c change) bool { return c.ID == a.ChangeID })
	if i < 0 {
		return nil, fmt.Errorf("the change %.64q was not found; get_configuration_history lists the last %d", a.ChangeID, keptChanges)
	}
	undone := changes[i]
	_, err := s.change(ctx, call, func(*settings) object { return object{undone.Section: undone.Previous} })
	return done("The change was rolled back.", object{"rolledBackSection": undone.Section, "rolledBackValues": undone.Previous}), err
}

type listAction struct {
	Action string `json:"action" required:"true" enum:"add,remove,list"`
}

// managedList is a list in the security section, with its names in a tool's arguments and results.
type managedList struct{ argument, key, total string }

func (s *server) manageBlocked(ctx context.Context, call *mcp.Call, a struct {
	listAction
	Commands []string `json:"commands" doc:"Each is a program with the flags and operands to refuse, or re:PATTERN."`
}) (any, error) {
	return s.manage(ctx, call, managedList{"commands", "blockedCommands", "totalBlocked"}, a.Action, a.Commands, func(s *settings) []string { return s.Security.BlockedCommands })
}

func (s *server) manageAllowed(ctx context.Context, call *mcp.Call, a struct {
	listAction
	Directories []string `json:"directories"`
}) (any, error) {
	return s.manage(ctx, call, managedList{"directories", "allowedDirectories", "totalAllowed"}, a.Action, s.directories(a.Directories),
		func(s *settings) []string { return s.Security.AllowedDirectories })
}

func (s *server) manage(ctx context.Context, call *mcp.Call, names managedList, action string, items []string, list func(*settings) []string) (any, error) {
	if action == "list" {
		now := list(s.settings())
		return object{"action": action, names.key: now, "count": len(now)}, nil
	} else if len(items) == 0 {
		return nil, &mcp.BadArgument{Path: names.argument, Problem: "is required to " + action}
	}
	var moved []string
	next, err := s.change(ctx, call, func(now *settings) object {
		moved = slices.DeleteFunc(union(items), func(item string) bool { return slices.Contains(list(now), item) == (action == "add") })
		after := slices.DeleteFunc(union(list(now), moved), func(item string) bool { return action == "remove" && slices.Contains(moved, item) })
		return nest([]string{"security", names.key}, after)
	})
	if err != nil {
		return nil, err
	}
	return done("The list was updated.", object{"action": action, map[string]string{"add": "added", "remove": "removed"}[action]: moved, names.total: len(list(next))}), nil
}

func (s *server) auditConfig(context.Context, *mcp.Call, none) (any, error) {
	return object{"auditConfig": s.settings().Logging.Audit, "currentLogFile": audit.CurrentFile(s.audit.Dir()), "environmentVariables": object{
		prefix + "AUDIT_LOG": cmp.Or(variable("AUDIT_LOG"), "not set"), prefix + "LOG_DIR": cmp.Or(variable("LOG_DIR"), "not set")}}, nil
}

func (s *server) securityStatus(ctx context.Context, _ *mcp.Call, _ none) (any, error) {
	now, d := s.settings().Security, s.document()
	d.heading(2, "Security Status")
	d.field("Security Level", now.Level)
	d.field("Confirm Dangerous", fmt.Sprint(now.ConfirmDangerous))
	d.field("Timeout", fmt.Sprintf("%dms", now.Timeout))
	d.field("Pending Confirmations", fmt.Sprint(len(s.pending())))
	d.field("Platform", runtime.GOOS)
	d.heading(3, "Sandboxing")
	d.field("Enabled", fmt.Sprint(now.Sandboxing.Enabled))
	d.field("Network Access", fmt.Sprint(now.Sandboxing.NetworkAccess))
	d.field("File System Access", now.Sandboxing.FileSystemAccess)
	if info, err := s.engine.Info(ctx); err != nil {
		d.field("Isolation", "no command can run: "+explain(err))
	} else {
		d.field("Isolation", fmt.Sprintf("backend %s, profile %s, missing: %s", info.Backend, info.Policy.Profile, cmp.Or(policy.Join(info.Report.Lacks(policy.Guarantees())), "nothing")))
	}
	d.heading(3, "Resource Limits")
	d.field("Max Memory", fmt.Sprintf("%d MB", now.ResourceLimits.MaxMemoryUsage))
	d.field("Max File Size", fmt.Sprintf("%d MB", now.ResourceLimits.MaxFileSize))
	d.field("Max Processes", fmt.Sprint(now.ResourceLimits.MaxProcesses))
	d.heading(3, "Allowed Directories")
	d.items(now.AllowedDirectories, "All that the sandbox allows.")
	d.heading(3, "Blocked Commands")
	d.items(now.BlockedCommands, "None.")
	return d.String(), nil
}
