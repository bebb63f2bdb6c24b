package mcpexec

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"
	library "github.com/mark3labs/mcp-go/server"

	"bulkhead/internal/mcp"
	"bulkhead/internal/viewer"
	"bulkhead/internal/web"
)

const resourceURI = "terminal-viewer://sessions"

// window is the set's viewer. The token in the settings goes into results, so it only watches. The one that controls is
// told to the person alone.
type window struct {
	viewer atomic.Pointer[openViewer] // nil while it is stopped

	mu      sync.Mutex // held while it starts or stops
	control string
}

type openViewer struct {
	*viewer.Viewer
	since time.Time
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func (s *server) addViewer() error {
	add(s, "toggle_terminal_viewer", adjusts, "Start or stop the viewer, where a person can watch terminal sessions in a browser.", s.toggleViewer)
	add(s, "get_terminal_viewer_status", looks, "Describe the viewer and the sessions that it shows.", func(context.Context, *mcp.Call, none) (any, error) {
		return s.viewerStatus(), nil
	})
	library.WithResourceCapabilities(false, true)(s.mcp.Protocol)
	s.mcp.Protocol.AddPrompt(protocol.NewPrompt("terminal", protocol.WithPromptDescription("Work in a terminal that the user can watch."),
		protocol.WithArgument("command", protocol.ArgumentDescription("The command to begin with.")),
		protocol.WithArgument("cwd", protocol.ArgumentDescription("The directory to begin in."))), terminalPrompt)
	s.window.control = web.NewToken()
	if err := s.refitViewer(viewerSection{}, s.startup.Viewer); err != nil {
		return fmt.Errorf("%sTERMINAL_VIEWER_PORT: %w", prefix, err)
	}
	return nil
}

func terminalPrompt(_ context.Context, request protocol.GetPromptRequest) (*protocol.GetPromptResult, error) {
	arguments := object{}
	for _, name := range []string{"command", "cwd"} {
		if value := request.Params.Arguments[name]; value != "" {
			arguments[name] = value
		}
	}
	steps := "Open a terminal that I can watch.\n\n1. Call start_terminal_session with these arguments:\n" + indented(arguments) + "\n" +
		"2. Give me the Viewer URL from its result.\n3. Type with send_to_session, and see what happened with read_session_output.\n" +
		"4. When we are done, end it with kill_session."
	return protocol.NewGetPromptResult("A terminal session with a viewer", []protocol.PromptMessage{protocol.NewPromptMessage(protocol.RoleUser, protocol.NewTextContent(steps))}), nil
}

// refitViewer starts, stops or moves the viewer. If it fails, the viewer is as it was.
func (s *server) refitViewer(was, next viewerSection) error {
	s.window.mu.Lock()
	defer s.window.mu.Unlock()
	running := s.window.viewer.Load() != nil
	wanted := next.Enabled || (running && !was.Enabled) // a terminal session starts it even while it is disabled
	if wanted == running && was.Host == next.Host && was.Port == next.Port && was.AuthToken == next.AuthToken {
		return nil
	}
	if s.stopViewer(); !wanted {
		return nil
	}
	err := s.startViewer(next)
	if err != nil && running {
		_ = s.startViewer(was) // if this fails too, the status shows it
	}
	return err
}

func (s *server) ensureViewer() error {
	s.window.mu.Lock()
	defer s.window.mu.Unlock()
	if s.window.viewer.Load() != nil {
		return nil
	}
	return s.startViewer(s.settings().Viewer)
}

func (s *server) stopViewer() {
	if v := s.window.viewer.Swap(nil); v != nil {
		v.Close()
		s.mcp.Protocol.DeleteResources(resourceURI)
	}
}

func (s *server) startViewer(o viewerSection) error {
	since := time.Now()
	// Beyond loopback a token travels in the clear, so nobody is given control there.
	local := isLoopback(o.Host)
	v, err := s.newViewer(viewer.Options{Address: net.JoinHostPort(o.Host, strconv.Itoa(o.Port)), WatchToken: o.AuthToken,
		ControlToken: s.window.control, Routes: s.routes(since), Refuse: refuse, Unattended: !s.startup.Viewer.Enabled || !local})
	if err != nil {
		return fmt.Errorf("the viewer could not start: %w", err)
	}
	s.window.viewer.Store(&openViewer{v, since})
	if variable("TERMINAL_VIEWER_AUTH_TOKEN") == "" && o.AuthToken == s.startup.Viewer.AuthToken {
		s.Tell("Terminal viewer auth token (generated): " + o.AuthToken)
	}
	if local {
		s.Tell("the viewer is at " + v.URL(viewer.Control, "/"))
	}
	s.mcp.Protocol.AddResource(protocol.NewResource(resourceURI, "Terminal sessions", protocol.WithMIMEType("application/json")),
		func(context.Context, protocol.ReadResourceRequest) ([]protocol.ResourceContents, error) {
			return []protocol.ResourceContents{protocol.TextResourceContents{URI: resourceURI, MIMEType: "application/json", Text: indented(s.watchable(v))}}, nil
		})
	return nil
}

func pageOf(v *viewer.Viewer, id string) string { return v.URL(viewer.Watch, "/terminal/"+id+"/view") }

// viewerURL is empty while the viewer is stopped.
func (s *server) viewerURL(id string) string {
	if v := s.window.viewer.Load(); v != nil {
		return pageOf(v.Viewer, id)
	}
	return ""
}

func (s *server) toggleViewer(ctx context.Context, call *mcp.Call, a struct {
	Enabled bool `json:"enabled" required:"true"`
	Port    int  `json:"port" min:"0" max:"65535"`
}) (any, error) {
	_, err := s.change(ctx, call, func(*settings) object { return object{"terminalViewer": pick(treeOf(a), call.Arguments())} })
	if err == nil && !a.Enabled {
		s.window.mu.Lock()
		s.stopViewer()
		s.window.mu.Unlock()
	}
	return s.viewerStatus(), err
}

func (s *server) viewerStatus() string {
	d, o, v, interactiveJobs := s.document(), s.settings().Viewer, s.window.viewer.Load(), s.terminals.All()
	status := "disabled"
	if v != nil {
		status, o.Port = "enabled and running", v.Address().Port
	}
	d.heading(2, "Terminal Viewer")
	d.field("Status", status)
	d.field("Host", o.Host)
	d.field("Port", strconv.Itoa(o.Port))
	d.field("Active Sessions", strconv.Itoa(len(interactiveJobs)))
	if v == nil {
		return d.String()
	}
	d.field("Uptime", fmt.Sprintf("%ds", int(time.Since(v.since).Seconds())))
	d.field("URL", v.URL(viewer.Watch, "/"))
	for _, one := range interactiveJobs {
		d.line(strings.Join([]string{"- " + d.code(one.job.ID), pageOf(v.Viewer, one.job.ID), fmt.Sprintf("(viewers: %d)", v.Watchers(one.job.ID))}, " "))
	}
	return d.String()
}
