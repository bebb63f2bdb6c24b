// Package viewer is the browser's window on an engine. It translates, and holds no logic of its own.
//
// There are two tokens. The one that only watches goes into tool results, so it shows no more than the model can ask for
// anyway. The one that controls is for the person who started the server.
//
// Start with the table of routes in api.go. The page's script begins at static/main.js.
package viewer

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"sync"

	"bulkhead/internal/engine"
	"bulkhead/internal/web"
)

// The roles of the two tokens, as web.Role gives them.
const (
	Watch   = "watch"
	Control = "control"
)

// Options set up a Viewer.
type Options struct {
	Address string
	// The tokens are generated if empty.
	ControlToken, WatchToken string
	// Routes, if set, adds routes behind the same gate.
	Routes func(v *Viewer, mux *http.ServeMux)
	// Unattended means that no person asked for this viewer, so the engine does not wait for answers from it.
	Unattended bool
	// Refuse is as in web.Gate.
	Refuse func(w http.ResponseWriter, r *http.Request, status int, message string)
}

// Viewer is a running viewer.
type Viewer struct {
	engine    runner
	history   history
	tracker   tracker
	log       auditLog
	questions questions

	gate    *web.Gate
	address *net.TCPAddr
	stop    func()
	alerts  func() *broadcast

	mu       sync.Mutex
	watchers map[string]int // by job
}

// Start serves until ctx ends or Close is called. Meanwhile the engine counts on someone to answer its questions here.
func Start(ctx context.Context, e *engine.Engine, o Options) (*Viewer, error) {
	listener, err := web.Listen(o.Address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	host, _, _ := net.SplitHostPort(o.Address)
	v := &Viewer{engine: e, history: e.History, tracker: e.Changes, log: e.Log, questions: e.Questions,
		address: listener.Addr().(*net.TCPAddr), watchers: map[string]int{}, alerts: watchAlerts(ctx, e.Log),
		gate: &web.Gate{InQuery: true, Hosts: []string{host}, Refuse: o.Refuse,
			Tokens: map[string]string{Control: cmp.Or(o.ControlToken, web.NewToken()), Watch: cmp.Or(o.WatchToken, web.NewToken())}}}
	mux := http.NewServeMux()
	if v.route(mux); o.Routes != nil {
		o.Routes(v, mux)
	}
	server, leave := web.NewServer(ctx, v.gate.Guard(mux)), e.Questions.Attend()
	if o.Unattended {
		leave()
	}
	v.stop = sync.OnceFunc(func() {
		leave()
		cancel()
		_, _ = server.Close(), listener.Close() // the port is free on return, even if Serve has yet to start
	})
	context.AfterFunc(ctx, v.stop)
	go func() { _ = server.Serve(listener) }() // ends with Close
	return v, nil
}

// Close ends every connection, and frees the port.
func (v *Viewer) Close() { v.stop() }

// Address is where the viewer listens.
func (v *Viewer) Address() *net.TCPAddr { return v.address }

// URL returns the address of a path, with the token of a role.
func (v *Viewer) URL(role, path string) string {
	host := *v.address
	if host.IP.IsUnspecified() {
		host.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + host.String() + path + "?token=" + url.QueryEscape(v.gate.Tokens[role])
}

// WatchURL returns the address of a job's page, for the model.
func (v *Viewer) WatchURL(jobID string) string { return v.URL(Watch, "/jobs/"+url.PathEscape(jobID)) }

// Watchers counts the sockets that follow a job or, for an empty id, any job.
func (v *Viewer) Watchers(jobID string) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.watchers[jobID]
}

func (v *Viewer) countWatcher(jobID string, n int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, key := range []string{"", jobID} {
		if v.watchers[key] += n; v.watchers[key] == 0 {
			delete(v.watchers, key)
		}
	}
}
