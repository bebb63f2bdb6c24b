// Package shellserver stands in for @mako10k/mcp-shell-server.
//
// An execution, its retained output and its history entry are one job of the engine's, and share its id.
package shellserver

import (
	"context"
	"fmt"
	"slices"
	"sync"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/mounts"
	"bulkhead/internal/rules"
)

// The original's fixed limits.
const (
	mostProcesses = 50
	mostTerminals = 20
	mostOutput    = 100 << 20
	mostEntries   = 1000
	mostRetained  = 10000 // outputs, and lines of a terminal
)

type object = map[string]any

// Set is the set of tools.
type Set struct {
	// Version is Bulkhead's own, for a sandbox that it makes with no other program.
	Version string
	// Say prints a line for the operator.
	Say func(format string, args ...any)

	settings
	server       *mcp.Server
	engine       runner
	history      history
	serverID     string
	bwrapVersion func() string
	executions   jobs.Table[*execution]
	terminals    jobs.Table[*terminal]

	mu         sync.Mutex
	defaultDir string
}

// Identity implements mcp.Set.
func (*Set) Identity() mcp.Identity { return mcp.Identity{Name: "mcp-shell-server", Version: "2.8.1"} }

// Register implements mcp.Set.
func (t *Set) Register(ctx context.Context, s *mcp.Server) error {
	t.server = s
	t.engine = s.Engine
	t.history = s.Engine.History
	t.serverID = s.Engine.Log.ServerID()
	t.defaultDir = t.firstDir
	if len(t.roots) == 0 {
		t.defaultDir = t.engine.Workspace()
	}
	t.executions.MaxRunning, t.executions.MaxEnded = mostProcesses, 100
	t.terminals.MaxRunning, t.terminals.MaxEnded = mostTerminals, mostTerminals
	t.bwrapVersion = sync.OnceValue(func() string {
		for _, backend := range t.engine.Config().Backends {
			if b, ok := backend.(bwrap); ok {
				return b.Version(t.engine.Policy())
			}
		}
		return ""
	})
	s.OnUnknownTool(func(name string) (*mcp.Result, error) {
		format := "Unknown tool: %.100s"
		if slices.Contains(t.disabled, name) {
			format = "Tool %s is disabled"
		}
		return nil, mcp.ProtocolError(protocol.METHOD_NOT_FOUND, fmt.Sprintf(format, name), nil)
	})
	add(t, "shell_execute", "Run a bash command. By default the call waits a while, and a command that is still running goes on in the background. "+
		"Its output is retained under an output_id, which another command can take as its input.", t.execute)
	add(t, "process_get_execution", "Return an execution's state and its output so far. Does not wait.", t.getExecution)
	add(t, "shell_set_default_workdir", "Set the directory in which later commands start.", t.setDefaultDir)
	add(t, "list_execution_outputs", "List the retained outputs, newest first.", t.listOutputs)
	add(t, "read_execution_output", "Read part of a retained output.", t.readOutput)
	add(t, "delete_execution_outputs", "Delete retained outputs.", t.deleteOutputs)
	add(t, "get_cleanup_suggestions", "Say how much output is retained, and which of it could go.", t.suggestCleanup)
	add(t, "perform_auto_cleanup", "Delete old outputs, apart from the newest few. A dry run by default.", t.cleanUp)
	add(t, "terminal_operate", "Open a terminal and type a command, or send input to an open one. Then read its new lines.", t.operate)
	add(t, "terminal_list", "List the terminals.", t.listTerminals)
	add(t, "terminal_get_info", "Describe a terminal and its foreground process.", t.getTerminal)
	add(t, "terminal_close", "Close a terminal, or stop a running execution, with all the processes that it started.", t.closeTerminal)
	add(t, "command_history_query", "Search or summarise the commands sent to shell_execute.", t.queryHistory)
	if t.backoffice == "" {
		return nil
	}
	return t.startBackoffice(ctx, s.Engine)
}

// add adds a tool whose result is indented JSON, unless it is disabled.
func add[Arguments any](t *Set, name, description string, handle func(context.Context, *mcp.Call, Arguments) (any, error)) {
	if slices.Contains(t.disabled, name) {
		return
	}
	tool := mcp.Tool{Name: name, Description: description, Lenient: name != "shell_execute", Fail: t.fail}
	mcp.Add(t.server, tool, func(ctx context.Context, call *mcp.Call, a Arguments) (*mcp.Result, error) {
		body, err := handle(ctx, call, a)
		if err != nil {
			return nil, err
		}
		return mcp.Text(compat.JSON(body, "  "), nil), nil
	})
}

func (t *Set) currentDir() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.defaultDir
}

func (t *Set) allowedDirs() []string {
	if len(t.roots) == 0 {
		return []string{t.engine.Workspace()}
	}
	return t.roots
}

// directory returns the real path of a directory that a call names, and the root that holds it.
func (t *Set) directory(asked, codeIfOutside string) (dir, root string, err error) {
	if err := t.engine.Err(); err != nil {
		return "", "", err
	}
	dir = mounts.RealPath(t.engine.Config().Dirs.Path(asked, t.currentDir()))
	if root = (settings{roots: t.allowedDirs()}).rootOf(dir); root != "" {
		return dir, root, nil
	}
	f := faultf(codeIfOutside, "Working directory not allowed: %.300s. Use one under %q, or add it to MCP_SHELL_ALLOWED_WORKDIRS", asked, t.allowedDirs())
	f.Details = object{"reason": rules.CodeOutside}
	return "", "", f
}

type setDirArguments struct {
	Dir string `json:"working_directory" required:"true" min:"1" doc:"An existing directory inside the allowed ones."`
}

func (t *Set) setDefaultDir(_ context.Context, _ *mcp.Call, a setDirArguments) (any, error) {
	dir, _, err := t.directory(a.Dir, "SYSTEM_001")
	if err != nil {
		return nil, err
	} else if !isDir(dir) {
		return nil, faultf("SYSTEM_001", "%.300s is not a directory; create it first", a.Dir)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.defaultDir
	t.defaultDir = dir
	return object{"success": true, "previous_working_directory": previous, "new_working_directory": dir, "working_directory_changed": dir != previous,
		"default_working_directory": dir, "allowed_working_directories": t.allowedDirs()}, nil
}
