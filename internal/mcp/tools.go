package mcp

import (
	"context"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/internal/engine"
	"bulkhead/internal/platform"
)

// Default is Bulkhead's own set of tools.
type Default struct{ Version string }

// Configure implements Set.
func (Default) Configure(*engine.Config) error { return nil }

// Identity implements Set.
func (d Default) Identity() Identity {
	instructions := "Use exec for every shell command: builds, tests, git, searches and scripts. It runs them in a sandbox, and your own shell may be turned off. " +
		"Use it also where one of your file tools is refused and says so. Use interact for a command that is still running, and undo to take back what one did. " +
		"When a result lists denials, the policy blocked something: do not retry or work around it, but tell the user the fix that it names."
	if !platform.Linux {
		instructions = "Shell commands run on the user's " + platform.Name() + " machine with no sandbox. When one is refused, do not work around it, but tell the user the fix."
	}
	return Identity{Name: "bulkhead", Title: "Bulkhead", Version: d.Version,
		Instructions: instructions}
}

// tools are the handlers of the default set.
type tools struct {
	server  *Server
	engine  runner
	history history
	changes tracker
}

// Register implements Set.
func (Default) Register(_ context.Context, s *Server) error {
	t := &tools{server: s, engine: s.Engine, history: s.Engine.History, changes: s.Engine.Changes}
	looks := protocol.ToolAnnotation{ReadOnlyHint: new(true), OpenWorldHint: new(false)}
	Add(s, Tool{Name: "exec", Description: execOpening() + " or after wait_ms; a command still running goes on as a job for interact. " +
		"Long output is cut in the middle, and read_output has the rest."}, t.exec)
	Add(s, Tool{Name: "interact", Description: "Send input, keys or a signal to a job, or just wait for it. Waits as exec does, and returns the output since the last call."}, t.interact)
	Add(s, Tool{Name: "read_output", Description: "Page through or search the retained output of a running or finished job.", Annotations: looks}, t.readOutput)
	Add(s, Tool{Name: "list_jobs", Description: "List this workspace's running and past jobs, newest first.", Annotations: looks}, t.listJobs)
	Add(s, Tool{Name: "sandbox_info", Description: "Describe what commands may read, write and reach. With job_id, give that job's receipt of the isolation in force.", Annotations: looks}, t.sandboxInfo)
	Add(s, Tool{Name: "changes", Description: "List or diff the workspace files created, modified or deleted during a job, or since the server started. " +
		"Under the review profile, list or diff the changes held for a person to apply.", Annotations: looks}, t.listChanges)
	Add(s, Tool{Name: "undo", Description: "Take back what one of your commands did to the workspace, deleted files and .git included. " +
		"A file that has changed again since is a conflict, and then nothing is changed.",
		Annotations: protocol.ToolAnnotation{OpenWorldHint: new(false)}}, t.undo)
	return nil
}

// execOpening tells a model what it can count on here.
func execOpening() string {
	switch {
	case platform.Windows:
		return "Run one line of cmd.exe on Windows, with no sandbox and no pty. cd and set do not last to the next call: use cwd and env. " +
			"Returns at exit, when until matches,"
	case !platform.Linux:
		return "Run a bash 3.2 command on macOS, with no sandbox. cd and export last to the next call, and so do background processes. " +
			"Returns at exit, when until matches,"
	}
	return "Run a bash command in the sandbox. cd and export last to the next call, and so do /tmp and background processes. " +
		"Returns at exit, when until matches, when the program waits for input,"
}
