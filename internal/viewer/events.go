package viewer

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// broadcast shares one source of events among all sockets.
type broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

func (b *broadcast) changed() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.next
}

// watchAlerts takes its inotify instance only once a browser has come.
func watchAlerts(ctx context.Context, log auditLog) func() *broadcast {
	return sync.OnceValue(func() *broadcast {
		b := &broadcast{next: make(chan struct{})}
		if events, err := log.Alerts().Watch(ctx); err == nil { // without, alerts show at the next tick
			go func() {
				for range events {
					b.mu.Lock()
					close(b.next)
					b.next = make(chan struct{})
					b.mu.Unlock()
				}
			}()
		}
		return b
	})
}

const (
	// tick is how soon the jobs of other servers show.
	tick = 3 * time.Second
	// pause spaces what is sent, so that a busy server does not keep a browser busy.
	pause = 50 * time.Millisecond
	// sendWithin drops a browser that has stopped reading. It reconnects when it is able.
	sendWithin = 30 * time.Second
)

func send(ctx context.Context, conn *websocket.Conn, kind websocket.MessageType, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, sendWithin)
	defer cancel()
	return conn.Write(ctx, kind, data)
}

// serveEvents tells the page when to ask again. It carries no data of its own.
func (v *Viewer) serveEvents(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	for ctx := conn.CloseRead(r.Context()); ; time.Sleep(2 * pause) {
		jobs, alerts := v.engine.Changed(), v.alerts().changed()
		_, approvals := v.questions.List()
		if send(ctx, conn, websocket.MessageText, []byte("changed")) != nil {
			return
		}
		select {
		case <-jobs:
		case <-alerts:
		case <-approvals:
		case <-time.After(tick):
		case <-ctx.Done():
			return
		}
	}
}
