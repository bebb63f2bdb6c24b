package mcpexec

import protocol "github.com/mark3labs/mcp-go/mcp"

// effect is what a tool can do, as far as a client that asks its user needs to know.
type effect int

const (
	looks    effect = iota // changes nothing
	adjusts                // changes the server's state, and loses nothing
	destroys               // ends, forgets or loosens something
	runs                   // runs commands, which can do anything
)

func annotationsOf(name string, e effect) protocol.ToolAnnotation {
	return protocol.ToolAnnotation{
		Title:           titles()[name],
		ReadOnlyHint:    new(e == looks),
		DestructiveHint: new(e == destroys || e == runs),
		IdempotentHint:  new(e == looks),
		OpenWorldHint:   new(e == runs),
	}
}

// titles are what clients show in place of the tools' names.
func titles() map[string]string {
	return map[string]string{
		"execute_command":            "Execute Shell Command",
		"start_interactive_session":  "Start Interactive Session",
		"start_terminal_session":     "Start Terminal Session",
		"send_to_session":            "Send Input to Session",
		"read_session_output":        "Read Session Output",
		"list_sessions":              "List Active Sessions",
		"get_session_status":         "Get Session Status",
		"kill_session":               "Kill Session",
		"terminate_terminal_session": "Terminate Terminal Session",
		"get_context":                "Get Execution Context",
		"get_history":                "Get Command History",
		"set_working_directory":      "Set Working Directory",
		"clear_history":              "Clear Command History",
		"get_filesystem_changes":     "Get File System Changes",
		"get_intent_summary":         "Get AI Intent Summary",
		"suggest_next_commands":      "Suggest Next Commands",
		"get_pending_confirmations":  "Get Pending Confirmations",
		"confirm_command":            "Confirm Dangerous Command",
		"get_configuration":          "Get Configuration",
		"update_configuration":       "Update Configuration",
		"reset_configuration":        "Reset Configuration",
		"get_configuration_history":  "Get Configuration History",
		"rollback_configuration":     "Rollback Configuration",
		"get_security_status":        "Get Security Status",
		"update_security_config":     "Update Security Settings",
		"manage_blocked_commands":    "Manage Blocked Commands",
		"manage_allowed_directories": "Manage Allowed Directories",
		"get_audit_config":           "Get Audit Configuration",
		"update_audit_config":        "Update Audit Settings",
		"update_resource_limits":     "Update Resource Limits",
		"update_mcp_logging":         "Update MCP Logging",
		"update_audit_logging":       "Update Audit Logging",
		"update_session_limits":      "Update Session Limits",
		"update_terminal_viewer":     "Update Terminal Viewer",
		"update_output_formatting":   "Update Output Formatting",
		"update_display_options":     "Update Display Options",
		"update_context_config":      "Update Context Configuration",
		"update_lifecycle_config":    "Update Lifecycle Configuration",
		"generate_audit_report":      "Generate Audit Report",
		"export_logs":                "Export Audit Logs",
		"get_alerts":                 "Get Security Alerts",
		"acknowledge_alert":          "Acknowledge Alert",
		"toggle_terminal_viewer":     "Toggle Terminal Viewer",
		"get_terminal_viewer_status": "Get Terminal Viewer Status",
	}
}
