// Package mcpexec offers the tools of bensons/mcp-exec. It translates, and leaves processes, storage and rules to the engine.
package mcpexec

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
	"bulkhead/internal/viewer"
	"bulkhead/policy"
)

// Set is the mcp-exec set of tools.
type Set struct {
	// Tell prints a line for the person who started the server. The model never sees it.
	Tell func(line string)
	// Overrun is called if shutting down takes longer than the settings allow.
	Overrun func()

	startup  settings
	operator policy.Rules // those of the profile and flags alone
}

// Identity implements mcp.Set.
func (*Set) Identity() mcp.Identity { return mcp.Identity{Name: "mcp-exec", Version: "1.0.0"} }

// server is the set over one engine.
type server struct {
	Set
	mcp       *mcp.Server
	engine    runner
	history   history
	changes   tracker
	audit     auditLog
	questions questions
	newEntry  func(record.Command) *record.Entry
	newViewer func(viewer.Options) (*viewer.Viewer, error)

	life  context.Context
	began time.Time

	current  atomic.Pointer[settings]
	changing sync.Mutex // held from reading the settings to replacing them, which may take a person's approval
	window   window

	pipes, terminals jobs.Table[*interactiveJob]

	mu          sync.Mutex
	pastChanges []change // of the settings, oldest first
	historyFrom time.Time
}

func (s *server) settings() *settings { return s.current.Load() }

// Register implements mcp.Set.
func (set *Set) Register(ctx context.Context, m *mcp.Server) error {
	e := m.Engine
	s := &server{
		Set: *set, mcp: m, life: ctx, began: time.Now(),
		engine: e, history: e.History, changes: e.Changes, audit: e.Log, questions: e.Questions,
		newEntry:  func(command record.Command) *record.Entry { return record.NewEntry(e.Log, e.History, command) },
		newViewer: func(options viewer.Options) (*viewer.Viewer, error) { return viewer.Start(ctx, e, options) },
	}
	s.pipes.MaxEnded, s.terminals.MaxEnded = keptEnded, keptEnded
	s.apply(new(settings), &s.startup)
	s.resume()
	s.enterAllowedDirectory()

	add(s, "execute_command", runs, "Run a shell command in the sandbox and wait for it. cd and export last to the next call. Long output is cut in the middle.", s.execute)
	s.addSessionTools()
	s.addContextTools()
	s.addConfirmationTools()
	s.addConfigurationTools()
	s.addAuditTools()
	if err := s.addViewer(); err != nil {
		return err
	}
	go s.keepTime()
	log(logging.Info, "mcp-server", "the server has started", "profile", s.engine.Policy().Profile)
	return nil
}

// add adds a tool. Its handler returns text, or else a value to show as JSON.
func add[Arguments any](s *server, name string, does effect, description string, handle func(context.Context, *mcp.Call, Arguments) (any, error)) {
	tool := mcp.Tool{Name: name, Description: description, Annotations: annotationsOf(name, does), Lenient: true,
		Fail: func(err error) (*mcp.Result, error) {
			return protocol.NewToolResultError("Error: " + explain(err)), nil
		}}
	mcp.Add(s.mcp, tool, func(ctx context.Context, call *mcp.Call, arguments Arguments) (*mcp.Result, error) {
		result, err := handle(ctx, call, arguments)
		if err != nil {
			return nil, err
		}
		if text, ok := result.(string); ok {
			return mcp.Text(text, nil), nil
		}
		return mcp.Text(indented(result), nil), nil
	})
}

// none is the arguments of a tool that takes none.
type none struct{}

func indented(value any) string { return compat.JSON(value, "  ") }

// explain words an error, with its fix if it has one.
func explain(err error) string {
	refusal := backends.AsRefusal(err)
	if !errors.Is(err, refusal) {
		return err.Error()
	}
	fix := compat.Reworded(refusal, map[string]string{
		"stdin_closed":       "start a new session",
		"line_too_long":      "send shorter lines, or use start_interactive_session",
		"evaluator_question": "check what it asks, then send the command again with the answer as its aiContext",
	}).Fix
	if fix == "" {
		return refusal.Message
	}
	return refusal.Message + "; " + fix
}

func log(level slog.Level, logger, message string, attributes ...any) {
	slog.Log(context.Background(), level, message, append(attributes, logging.LoggerKey, logger)...)
}

// latest returns the last n items, or all of them if there are fewer.
func latest[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

// mapped is never nil, so that JSON shows a list.
func mapped[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
