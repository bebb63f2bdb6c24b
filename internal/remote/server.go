// Package remote serves engines over HTTP, one to each token.
package remote

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"bulkhead/internal/engine"
	"bulkhead/internal/executor"
	"bulkhead/internal/mcp"
	"bulkhead/internal/web"
)

const (
	// mostRequests bounds a tenant's requests in progress, and apart from them its GETs, which may be streams. It is above
	// the limit on tool calls, so that a client at that limit can still cancel one.
	mostRequests    = 128
	mostConnections = 8192
	bodyWithin      = time.Minute
	// lastWords is how long answers have to get out once every job has ended.
	lastWords = 5 * time.Second
)

// runner is all that the listener itself calls of engine.Engine.
type runner interface {
	Config() engine.Config
	Load() engine.Load
	Drain(context.Context)
}

// tenant is all that one token reaches.
type tenant struct {
	name     string
	engine   runner
	mcp      *mcp.HTTP
	executor http.Handler

	calls, streams atomic.Int64 // in progress
	requests, busy atomic.Int64 // so far
}

type server struct {
	options  Options
	tenants  []*tenant
	byName   map[string]*tenant
	gate     web.Gate
	started  time.Time
	draining atomic.Bool
	refused  atomic.Int64 // at the gate
}

// Serve serves each grant's server, given by its name, until ctx ends. Then it drains: it refuses new commands, and goes
// on serving until the running ones have ended. Those left when the context from patience ends are stopped.
// The caller closes the engines.
func (l *Listener) Serve(ctx context.Context, servers map[string]*mcp.Server, patience func() context.Context) error {
	requests, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	s := newServer(requests, l.options, servers)
	front := web.NewServer(requests, s.routes())
	defer front.Close()
	failed := make(chan error, 1)
	go func() {
		port := netutil.LimitListener(l.port, mostConnections)
		if front.TLSConfig = l.tls; l.tls != nil {
			failed <- front.ServeTLS(port, "", "")
		} else {
			failed <- front.Serve(port)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	s.draining.Store(true)
	waiting := patience()
	var drains sync.WaitGroup
	for _, t := range s.tenants {
		drains.Go(func() { t.engine.Drain(waiting) })
	}
	drains.Wait()
	ending, cancel := context.WithTimeout(requests, lastWords)
	defer cancel()
	for _, t := range s.tenants {
		t.mcp.EndStreams(ending)
	}
	_ = front.Shutdown(ending) // whoever is still connected is cut off
	return nil
}

func newServer(requests context.Context, o Options, servers map[string]*mcp.Server) *server {
	s := &server{options: o, byName: map[string]*tenant{}, started: time.Now()}
	s.gate.Tokens, s.gate.Hosts = map[string]string{}, o.Hosts
	s.gate.Refuse = func(w http.ResponseWriter, r *http.Request, status int, message string) {
		s.refused.Add(1)
		if status == http.StatusForbidden {
			message += ", or add the name with --http-host"
		}
		refuse(w, r, status, message)
	}
	for _, g := range o.Grants {
		if s.gate.Tokens[g.Name] = g.Token; g.Name != Monitor {
			own := servers[g.Name]
			t := &tenant{name: g.Name, engine: own.Engine, mcp: own.HTTP(requests), executor: executor.Handler(own.Engine)}
			s.tenants, s.byName[g.Name] = append(s.tenants, t), t
		}
	}
	return s
}

func (s *server) routes() http.Handler {
	inner := http.NewServeMux()
	inner.HandleFunc("GET /health", s.health)
	inner.HandleFunc("GET /metrics", s.metrics)
	toMCP := s.admit(func(t *tenant) http.Handler { return t.mcp })
	inner.Handle("/mcp", toMCP)
	inner.Handle("/mcp/{$}", toMCP)
	if s.options.Executor {
		toExecutor := s.admit(func(t *tenant) http.Handler { return t.executor })
		inner.Handle("/v1/exec", toExecutor)
		inner.Handle("/v1/exec/", toExecutor)
	}
	inner.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, r, http.StatusNotFound, "there is no such route; MCP is at /mcp, and /v1/exec needs --executor")
	})
	guarded := s.gate.Guard(inner)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 { // reading the body to its end lifts the deadline
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyWithin))
		}
		// A probe has no token, and learns only whether to send traffic here.
		if r.URL.Path == "/health" && r.Header.Get("Authorization") == "" && r.Header.Get("Origin") == "" {
			status, word := s.status()
			web.JSON(w, status, map[string]string{"status": word})
			return
		}
		guarded.ServeHTTP(w, r)
	})
}

// admit hands a request to its token's tenant, unless that one has too many in progress.
func (s *server) admit(handler func(*tenant) http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t := s.byName[web.Role(r.Context())]
		if t == nil {
			refuse(w, r, http.StatusForbidden, "this token only reads /metrics; use a tenant's")
			return
		}
		t.requests.Add(1)
		open := &t.calls
		if r.Method == http.MethodGet {
			open = &t.streams
		}
		defer open.Add(-1)
		if open.Add(1) > mostRequests {
			t.busy.Add(1)
			w.Header().Set("Retry-After", "1")
			refuse(w, r, http.StatusServiceUnavailable, fmt.Sprintf("busy: this token has %d requests in progress; send it again when one has returned", mostRequests))
			return
		}
		handler(t).ServeHTTP(w, r)
	})
}

// refuse answers in the form that the route's clients read.
func refuse(w http.ResponseWriter, r *http.Request, status int, message string) {
	if strings.HasPrefix(r.URL.Path, "/mcp") {
		web.JSON(w, status, map[string]any{"jsonrpc": "2.0", "id": nil, "error": map[string]any{"code": -32000, "message": message}})
	} else {
		web.JSON(w, status, map[string]string{"error": message})
	}
}

func (s *server) status() (code int, word string) {
	if s.draining.Load() {
		return http.StatusServiceUnavailable, "draining"
	}
	return http.StatusOK, "ok"
}

func (s *server) health(w http.ResponseWriter, _ *http.Request) {
	status, word := s.status()
	web.JSON(w, status, map[string]any{"status": word, "uptime_s": int64(time.Since(s.started).Seconds()), "version": s.options.Version})
}
