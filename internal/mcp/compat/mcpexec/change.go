package mcpexec

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/mounts"
)

// change is an entry in the history of the configuration.
type change struct {
	ID        string `json:"id"`
	Timestamp string `json:"timestamp"`
	Section   string `json:"section"`
	Changes   object `json:"changes"`
	Previous  object `json:"previousValues"`
	User      string `json:"user"`
}

const keptChanges = 100

// change is the one way in which settings change. edit returns the new values by section.
func (s *server) change(ctx context.Context, call *mcp.Call, edit func(now *settings) object) (*settings, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	was := s.settings()
	next, patch := new(*was), edit(was)
	if err := next.merge(patch); err != nil {
		return nil, err
	}
	next.Security.Sandboxing.settle(was.Security.Sandboxing)
	next.Security.AllowedDirectories, next.Security.BlockedCommands = s.directories(next.Security.AllowedDirectories), union(next.Security.BlockedCommands)
	if next.Logging.Audit.LogDirectory != was.Logging.Audit.LogDirectory || next.Logging.Audit.LogFile != was.Logging.Audit.LogFile {
		return nil, &notApplied{howToMoveTheLog}
	}
	asked := newLimits(s.startup.Security.ResourceLimits, was.Security.ResourceLimits, next.Security.ResourceLimits)
	if err := s.checkEnforceable(ctx, asked); err != nil {
		return nil, err
	}
	request, err := s.consequences(was, next)
	if err != nil {
		return nil, err
	}
	before := treeOf(was)
	summary, _ := json.Marshal(difference(before, treeOf(next))) // plain data
	request.Summary, request.Caller = "set "+string(summary), call.Caller(ctx)
	if err := s.engine.Reconfigure(ctx, request); err != nil {
		return nil, err
	}
	if err = s.refitViewer(was.Viewer, next.Viewer); err != nil {
		next.Viewer = was.Viewer
		delete(patch, "terminalViewer")
	}
	s.apply(was, next)
	s.remember(before, patch)
	return next, err
}

// consequences is what the engine must do, and may have to ask about, to go from one configuration to the next.
func (s *server) consequences(was, next *settings) (c engine.Change, err error) {
	base := s.engine.Config()
	if !reflect.DeepEqual(was.Security, next.Security) {
		p, err := fitPolicy(base.Policy, s.engine.Workspace(), s.startup.Security, next.Security)
		if err != nil {
			return c, err
		}
		c.Policy = &p
	}
	if !reflect.DeepEqual(was.Logging.Audit, next.Logging.Audit) {
		audit, alerts := fitAudit(base.Settings.Audit, base.Settings.Alerts, s.startup.Logging.Audit, next.Logging.Audit)
		c.Audit, c.Alerts = &audit, &alerts
	}
	v := next.Viewer
	if !v.EnableAuth {
		return c, &mcp.BadArgument{Path: "enableAuth", Problem: "cannot be false: the viewer always needs a token, and the links that it gives out carry one"}
	}
	if v.AuthToken != was.Viewer.AuthToken && v.AuthToken != s.startup.Viewer.AuthToken {
		c.Weakens = append(c.Weakens, "the viewer's token")
	}
	if v.Host != was.Viewer.Host && v.Host != s.startup.Viewer.Host && !isLoopback(v.Host) {
		c.Weakens = append(c.Weakens, "who can reach the viewer")
	}
	return c, nil
}

// directories makes paths absolute and free of links, apart from those that the server started with, which must still compare equal.
func (s *server) directories(paths []string) []string {
	paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return strings.TrimSpace(path) == "" })
	for i, path := range paths {
		if !slices.Contains(s.startup.Security.AllowedDirectories, path) {
			paths[i] = mounts.RealPath(s.engine.Config().Dirs.Path(path, s.engine.Workspace()))
		}
	}
	return union(paths)
}

// difference is the values of next that are not those of was.
func difference(was, next object) object {
	differs := object{}
	for key, value := range next {
		if inner, nested := value.(object); nested {
			if inner = difference(at(was, key), inner); len(inner) > 0 {
				differs[key] = inner
			}
		} else if !reflect.DeepEqual(value, was[key]) {
			differs[key] = value
		}
	}
	return differs
}

// remember adds a change to the history for each section in patch.
func (s *server) remember(before, patch object) {
	for _, section := range slices.Sorted(maps.Keys(patch)) {
		entry := change{ID: uuid.NewString(), Timestamp: compat.Time(time.Now()), Section: section, Changes: at(patch, section), User: s.engine.Config().User}
		entry.Previous = pick(at(before, section), entry.Changes)
		if _, named := entry.Changes["sandboxing"]; named { // one of its keys can move the others
			entry.Previous["sandboxing"] = at(before, section, "sandboxing")
		}
		s.mu.Lock()
		s.pastChanges = latest(append(s.pastChanges, entry), keptChanges)
		s.mu.Unlock()
		log(logging.Notice, "mcp-server", "the configuration changed", "section", section, "changeId", entry.ID)
	}
}

// pick returns the values of from at the keys that shape has, at any depth. A null in shape is no key.
func pick(from, shape object) object {
	picked := object{}
	for key, value := range shape {
		if inner, nested := value.(object); nested && at(from, key) != nil {
			picked[key] = pick(at(from, key), inner)
		} else if found, known := from[key]; known && value != nil {
			picked[key] = found
		}
	}
	return picked
}

// apply puts settings into force, apart from those that are the engine's or the viewer's.
func (s *server) apply(was, next *settings) {
	logs := next.Logging.MCP
	// Otherwise the level stays, since the client may have set its own.
	if level, err := logging.ParseLevel(logs.MinLevel); err == nil && logs.MinLevel != was.Logging.MCP.MinLevel {
		s.mcp.Logs.SetLevel(level)
	}
	s.mcp.Logs.SetLimits(logs.RateLimit, logs.MaxQueueSize)
	s.mcp.Logs.SetContent(logs.Enabled, logs.IncludeContext)
	s.pipes.SetMaxRunning(next.Sessions.Max)
	s.terminals.SetMaxRunning(next.Viewer.MaxSessions)
	s.current.Store(next)
}
