package mcpexec

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"bulkhead/internal/jobs"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/viewer"
	"bulkhead/internal/web"
)

const noSession = "there is no such terminal session"

func (s *server) routes(since time.Time) func(*viewer.Viewer, *http.ServeMux) {
	return func(v *viewer.Viewer, mux *http.ServeMux) {
		ofSession := func(pattern string, serve func(http.ResponseWriter, *http.Request, *interactiveJob)) {
			mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				if one, ok := s.terminals.Get(r.PathValue("id")); ok {
					serve(w, r, one)
				} else {
					refuse(w, r, http.StatusNotFound, noSession)
				}
			})
		}
		mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
			web.JSON(w, http.StatusOK, object{"status": "healthy", "uptime": time.Since(since).Milliseconds(), "sessions": len(s.terminals.All()), "connections": v.Watchers("")})
		})
		mux.HandleFunc("GET /api/sessions", func(w http.ResponseWriter, _ *http.Request) { web.JSON(w, http.StatusOK, s.watchable(v)) })
		ofSession("GET /api/sessions/{id}/status", func(w http.ResponseWriter, _ *http.Request, one *interactiveJob) {
			web.JSON(w, http.StatusOK, watched(v, one))
		})
		ofSession("GET /terminal/{id}/view", func(w http.ResponseWriter, r *http.Request, _ *interactiveJob) { v.ServePage(w, r) })
		ofSession("GET /terminal/{id}", func(w http.ResponseWriter, r *http.Request, one *interactiveJob) { s.stream(v, w, r, one) })
	}
}

func watched(v *viewer.Viewer, one *interactiveJob) object {
	described := pick(one.describe(), object{"sessionId": true, "command": true, "startTime": true, "lastActivity": true, "status": true})
	described["viewerCount"], described["url"] = v.Watchers(one.job.ID), pageOf(v, one.job.ID)
	return described
}

func (s *server) watchable(v *viewer.Viewer) object {
	interactiveJobs := mapped(s.terminals.All(), func(one *interactiveJob) object { return watched(v, one) })
	return object{"sessions": interactiveJobs, "total": len(interactiveJobs)}
}

// refuse answers a terminal's socket with a close code, which is all that a browser lets its script see.
func refuse(w http.ResponseWriter, r *http.Request, status int, message string) {
	if status == http.StatusForbidden || !strings.HasPrefix(r.URL.Path, "/terminal/") || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		web.JSON(w, status, object{"error": message})
		return
	}
	code := websocket.StatusPolicyViolation
	if status == http.StatusTooManyRequests {
		code = websocket.StatusTryAgainLater
	}
	if conn, err := websocket.Accept(w, r, nil); err == nil {
		_ = conn.Close(code, message) // the client may have left
	}
}

// stream sends a terminal's scrollback, and then what it writes. The other end can resize it, and nothing else.
func (s *server) stream(v *viewer.Viewer, w http.ResponseWriter, r *http.Request, one *interactiveJob) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		defer cancel()
		for {
			_, data, err := conn.Read(ctx)
			if err != nil {
				return
			}
			var order struct {
				Type string
				Size struct{ Cols, Rows int }
			}
			if json.Unmarshal(data, &order) == nil && order.Type == "resize" {
				_ = one.job.Resize(jobs.Size{Cols: order.Size.Cols, Rows: order.Size.Rows}) // an impossible size is left out, as is any during a takeover
			}
		}
	}()
	tell := func(kind, value string) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return wsjson.Write(ctx, conn, object{"type": kind, kind: value, "sessionId": one.job.ID, "timestamp": compat.Time(time.Now())})
	}
	var split []byte                         // a character that the last piece ended inside
	_, offset, _ := s.scrollback(one.job.ID) // Follow meets the same error
	err = v.Follow(ctx, one.job.ID, [2]int64{offset}, func(u viewer.Update) error {
		if u.State != nil {
			return tell("status", one.status())
		}
		if len(u.Data) == 0 { // a new size, of which this protocol does not tell
			return nil
		}
		data := append(split, u.Data...)
		whole := jobs.WholeRunes(data)
		split = append([]byte(nil), data[whole:]...)
		return tell("data", string(data[:whole]))
	})
	if err == nil {
		_ = conn.Close(websocket.StatusNormalClosure, "") // the client may have left
	}
}
