package hook

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// kind is what a tool does on the host.
type kind int

const (
	harmless kind = iota
	runs          // starts a program
	reads
	lists    // finds names by a pattern
	searches // reads every file under a directory
	writes
	patches   // writes the files that a patch names
	delegates // gives a subagent a prompt, and with it each file that the prompt mentions as @PATH
	unknown   // one of the client's own that is newer than this table, and is taken to write any path that it names
)

// client is how one client speaks, and what its tools do.
type client struct {
	// tools are names, separated by spaces.
	tools map[kind]string
	// isOwn tells the client's own tools from those of its servers. It is nil where the name does not tell.
	isOwn func(tool string) bool
	// projectVariable names the project, where the client's current directory can move.
	projectVariable string
	// places are where the client keeps what its model is meant to reach.
	places func(c call, home string) []place

	allow any
	deny  func(reason string) any
}

// place is a directory of the client's own, which its tools may read.
type place struct {
	dir string
	// takesNotes means that they may also write Markdown there.
	takesNotes bool
}

type object = map[string]any

// undecided leaves a call to the client's own rules and prompts.
var undecided = object{}

func denyPreToolUse(reason string) any {
	return object{"hookSpecificOutput": object{"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}}
}

func denyByDecision(reason string) any { return object{"decision": "deny", "reason": reason} }

func lacksPrefix(prefix string) func(string) bool {
	return func(tool string) bool { return !strings.HasPrefix(tool, prefix) }
}

var clients = map[string]client{
	"claude-code": {
		tools: map[kind]string{
			runs: "Bash Monitor PowerShell REPL", reads: "Read LS LSP Workflow", lists: "Glob", searches: "Grep",
			writes: "Write Edit MultiEdit NotebookEdit",
		},
		// VS Code can run these hooks too. Its tools start with a small letter, as those of servers do.
		isOwn:           func(tool string) bool { return tool[0] >= 'A' && tool[0] <= 'Z' },
		projectVariable: "CLAUDE_PROJECT_DIR",
		places: func(c call, home string) []place {
			own := cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), filepath.Join(home, ".claude"))
			places := append(skills(own, home+"/.agents"), place{own + "/plans", true}, place{own + "/plugins/cache", false})
			if session, ok := strings.CutSuffix(c.Transcript, ".jsonl"); ok { // which holds long results
				places = append(places, place{session, false}, place{filepath.Dir(session) + "/memory", true})
			}
			return places
		},
		allow: undecided, deny: denyPreToolUse,
	},
	"codex": {
		tools:  map[kind]string{runs: "Bash shell shell_command exec_command write_stdin js_repl", reads: "view_image", patches: "apply_patch"},
		isOwn:  lacksPrefix("mcp__"),
		places: func(call, string) []place { return nil },
		allow:  undecided, deny: denyPreToolUse,
	},
	"gemini": {
		tools: map[kind]string{
			runs: "run_shell_command", reads: "read_file list_directory", lists: "glob",
			searches: "grep_search search_file_content read_many_files", writes: "write_file replace",
		},
		isOwn:           lacksPrefix("mcp_"),
		projectVariable: "GEMINI_PROJECT_DIR",
		places: func(c call, home string) []place {
			places := skills(filepath.Join(cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home), ".gemini"), home+"/.agents")
			if project, _, ok := strings.Cut(c.Transcript, "/chats/"); ok { // which holds plans, memory and long results
				places = append(places, place{project, true})
			}
			return places
		},
		allow: undecided, deny: denyByDecision,
	},
	"opencode": {
		tools: map[kind]string{
			runs: "bash shell", reads: "read list lsp", lists: "glob", searches: "grep", writes: "write edit multiedit", patches: "patch apply_patch",
			delegates: "task",
		},
		places: func(_ call, home string) []place {
			settings := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "opencode")
			data := filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), home+"/.local/share"), "opencode")
			return append(skills(settings, home+"/.claude", home+"/.agents"), place{data + "/tool-output", false}, place{data + "/plans", true})
		},
		allow: undecided, deny: denyByDecision,
	},
	"cursor": {
		tools:  map[kind]string{runs: "Shell", reads: "Read LS ReadLints", lists: "Glob", searches: "Grep", writes: "Write StrReplace Edit Delete"},
		isOwn:  lacksPrefix("MCP:"),
		places: func(_ call, home string) []place { return skills(home+"/.cursor", home+"/.agents") },
		// It takes a hook that gives no decision for one that has failed.
		allow: object{"permission": "allow"},
		deny: func(reason string) any {
			return object{"permission": "deny", "user_message": reason, "agent_message": reason}
		},
	},
	// Only the tools that are listed are judged, since Copilot's CLI runs the same hooks, and has not been given the server.
	"vscode": {
		tools: map[kind]string{
			runs: "run_in_terminal runTerminalCommand send_to_terminal run_task create_and_run_task runTests run_notebook_cell " +
				"run_vscode_command install_extension",
			reads: "read_file list_dir view_image read_notebook_cell_output", lists: "file_search", searches: "grep_search",
			writes: "create_file createFile create_directory replace_string_in_file multi_replace_string_in_file insert_edit_into_file " +
				"edit_notebook_file editFiles deleteFile",
			patches: "apply_patch",
		},
		places: func(_ call, home string) []place { return skills(home+"/.copilot", home+"/.claude", home+"/.agents") },
		allow:  undecided, deny: denyPreToolUse,
	},
}

func skills(dirs ...string) (places []place) {
	for _, dir := range dirs {
		places = append(places, place{dir: filepath.Join(dir, "skills")})
	}
	return places
}

func (cl client) kindOf(c call) kind {
	for kind, names := range cl.tools {
		if slices.Contains(strings.Fields(names), c.Tool) {
			return kind
		}
	}
	if cl.isOwn == nil || !cl.isOwn(c.Tool) {
		return harmless
	}
	if len(stringsAt(c.Input, "command", "cmd")) > 0 {
		return runs
	}
	return unknown
}

// project returns the directory in which the client has started its server.
func (cl client) project(c call) string {
	if len(c.Roots) > 0 {
		return c.Roots[0]
	}
	return cmp.Or(os.Getenv(cl.projectVariable), c.Dir)
}
