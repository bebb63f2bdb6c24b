package viewer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/record"
	"bulkhead/internal/web"
)

// Update is some of a job's raw output, a new size of its terminal, or else a change of its state.
type Update struct {
	store.Piece
	State *State
}

// State is what a page shows of a job besides its output and its receipt.
type State struct {
	Status    string `json:"status"`
	Terminal  bool   `json:"terminal"`
	Cols      int    `json:"cols"`
	Rows      int    `json:"rows"`
	TakenOver bool   `json:"taken_over"`
	Ours      bool   `json:"ours"` // this server can act on it
}

// A browser gets at most this much scrollback, and skips ahead when it falls this far behind.
const backlog = 1 << 20

// Follow calls take with a job's state and then its output from the offsets on, until no more can come or take fails.
// It reads from the store, so however slow take is, the job does not wait.
func (v *Viewer) Follow(ctx context.Context, id string, offsets [2]int64, take func(Update) error) error {
	v.countWatcher(id, 1)
	defer v.countWatcher(id, -1)
	var told State
	tell := func(state State) error {
		if state == told {
			return nil
		}
		told = state
		return take(Update{State: &state})
	}
	cursor := &store.Cursor{Position: offsets, Backlog: backlog}
	for {
		state, changed, ended, err := v.state(id)
		if err == nil && told == (State{}) { // the size must come before any output
			err = tell(state)
		}
		if err != nil {
			return err
		}
		sent := 0
		err = v.history.Replay(id, cursor, func(piece store.Piece) error {
			sent += len(piece.Data)
			return take(Update{Piece: piece})
		})
		if err == nil {
			err = tell(state)
		}
		if err != nil || ended {
			return err
		}
		var poll <-chan time.Time
		if changed == nil { // another server's job
			poll = time.After(10 * pause)
		}
		select {
		case <-changed:
		case <-poll:
		case <-ctx.Done():
			return ctx.Err()
		}
		// This gathers a burst into one frame, and keeps a flood to what a browser can draw.
		time.Sleep(pause/10 + 4*pause*time.Duration(sent)/backlog)
	}
}

func (v *Viewer) state(id string) (state State, changed <-chan struct{}, ended bool, err error) {
	if job := v.engine.Job(id); job != nil {
		changed = job.Changed()
		s := job.State()
		state = State{Status: job.Receipt().Outcome.Status, Terminal: job.Terminal(), Cols: s.Size.Cols, Rows: s.Size.Rows, TakenOver: s.TakenOver, Ours: true}
		return state, changed, s.Drained && state.Status != jobs.Running, nil
	}
	stored, err := v.history.Record(id)
	return State{Status: stored.Status, Terminal: stored.Terminal, Cols: stored.Cols, Rows: stored.Rows}, nil, stored.Status != jobs.Running, err
}

// serveStream sends output as binary frames: the stream (1 byte), Next and Skipped (8 bytes each), and the data. A page
// that reconnects passes the last Next of each stream. All else, both ways, is JSON.
func (v *Viewer) serveStream(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	if _, _, _, err := v.state(id); err != nil {
		fail(w, err)
		return
	}
	var offsets [2]int64
	for i, name := range []string{record.Stdout, record.Stderr} {
		offset, _ := strconv.ParseUint(r.FormValue(name), 10, 63)
		offsets[i] = int64(offset)
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	tell := func(message any) error {
		text, _ := json.Marshal(message) // plain data
		return send(ctx, conn, websocket.MessageText, text)
	}
	go func() {
		defer cancel()
		v.obey(ctx, conn, id, tell)
	}()
	err = v.Follow(ctx, id, offsets, func(u Update) error {
		if u.State != nil {
			return tell(map[string]any{"state": u.State})
		}
		if u.Cols > 0 {
			return tell(map[string]any{"size": map[string]int{"cols": u.Cols, "rows": u.Rows}})
		}
		header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(u.Stream)}, uint64(u.Next)), uint64(u.Skipped))
		return send(ctx, conn, websocket.MessageBinary, append(header, u.Data...))
	})
	if r.Context().Err() != nil {
		return // not a normal closure, so the page tries again
	} else if err != nil {
		_ = tell(map[string]string{"error": backends.AsRefusal(err).Message})
	}
	_ = conn.Close(websocket.StatusNormalClosure, "")
}

// obey passes on the keys that the page sends. The takeover itself belongs to the job, and outlasts the socket.
func (v *Viewer) obey(ctx context.Context, conn *websocket.Conn, id string, tell func(any) error) {
	conn.SetReadLimit(2 * jobs.MaxInput)
	for {
		_, data, err := conn.Read(ctx)
		var order struct{ Type, Data string }
		if err != nil || json.Unmarshal(data, &order) != nil {
			return
		}
		job, err := v.ourJob(id)
		switch {
		case web.Role(ctx) != Control:
			err = errors.New(watchOnly)
		case err != nil:
		case order.Type == "input" && job.State().TakenOver:
			err = v.engine.Send(ctx, job, jobs.Input{Data: []byte(order.Data), Person: true})
		default:
			err = errors.New("take over the terminal before you type")
		}
		if err != nil && tell(map[string]string{"error": backends.AsRefusal(err).Message}) != nil {
			return
		}
	}
}
