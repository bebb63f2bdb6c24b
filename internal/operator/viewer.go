package operator

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/engine"
	"bulkhead/internal/viewer"
	"bulkhead/internal/web"
)

const anyLoopbackPort = "127.0.0.1:0"

// onDemandViewer is a viewer that starts when it is first wanted, and then lasts.
type onDemandViewer struct {
	start func(address string) (*viewer.Viewer, error)
	ended <-chan struct{}

	mu      sync.Mutex
	running *viewer.Viewer
}

func newOnDemandViewer(ctx context.Context, e *engine.Engine) *onDemandViewer {
	return &onDemandViewer{ended: ctx.Done(), start: func(address string) (*viewer.Viewer, error) {
		return viewer.Start(ctx, e, viewer.Options{Address: address})
	}}
}

func (o *onDemandViewer) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running != nil {
		o.running.Close()
	}
}

// StartViewer starts the viewer at an address, unless it is running, and returns the link that controls it.
func (d *Desk) StartViewer(address string) (link string, err error) {
	o := d.viewer
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running == nil {
		if o.running, err = o.start(address); err != nil {
			return "", err
		}
	}
	return o.running.URL(viewer.Control, "/"), nil
}

// WatchURL returns the viewer's address for a job, with a token that can only watch. It is empty while no viewer runs.
func (d *Desk) WatchURL(jobID string) string {
	o := d.viewer
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running == nil {
		return ""
	}
	return o.running.WatchURL(jobID)
}

// ticketLifetime allows for a browser that has yet to start.
const ticketLifetime = 2 * time.Minute

// newTicket returns an address that leads to link once. A browser is given its address on the command line, which
// other processes can read for as long as the browser runs, so that address must not hold the token.
func (o *onDemandViewer) newTicket(link string) (string, error) {
	listener, err := web.Listen(anyLoopbackPort)
	if err != nil {
		return "", err
	}
	path := "/" + web.NewToken()
	var spent atomic.Bool
	server := web.NewServer(context.Background(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != path || spent.Swap(true) {
			http.Error(w, "This link works once. Run `bulkhead viewer` again.", http.StatusGone)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		http.Redirect(w, r, link, http.StatusSeeOther)
	}))
	go func() { _ = server.Serve(listener) }() // ends with Close
	go func() {
		select {
		case <-o.ended:
		case <-time.After(ticketLifetime):
		}
		_ = server.Close()
	}()
	return "http://" + listener.Addr().String() + path, nil
}
