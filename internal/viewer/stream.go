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
	"bulkhead/internal/record"
	"bulkhead/internal/web"
)

// Update is some of a job's raw output, or else a change of its state.
type Update struct {
	Stream  int // 0 for stdout, 1 for stderr
	Data    []byte
	Next    int64 // the offset after Data
	Skipped int64 // bytes passed over before Data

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
const backlog, chunk = 1 << 20, 256 << 10

// Follow calls take with a job's state and then its output from the offsets on, until no more can come or take fails.
// It reads from the store, so however slow take is, the job does not wait.
func (v *Viewer) Follow(ctx context.Context, id string, offsets [2]int64, take func(Update) error) error {
	v.countWatcher(id, 1)
	defer v.countWatcher(id, -1)
	var told State
	for {
		state, changed, ended, err := v.state(id)
		if err != nil {
			return err
		}
		if told == (State{}) { // the size must come before any output
			if told = state; take(Update{State: &state}) != nil {
				return context.Canceled
			}
		}
		behind := false
		for stream := range offsets {
			update, more, err := v.read(id, stream, offsets[stream])
			if err == nil && len(update.Data) > 0 {
				offsets[stream], err = update.Next, take(update)
			}
			if behind = behind || more; err != nil {
				return err
			}
		}
		if state != told && !behind {
			if told = state; take(Update{State: &state}) != nil {
				return context.Canceled
			}
		}
		if behind {
			changed = nil
		} else if ended {
			return nil
		}
		var again <-chan time.Time
		if changed == nil { // catching up, or following another server's job
			again = time.After(map[bool]time.Duration{true: pause, false: 10 * pause}[behind])
		}
		select {
		case <-changed:
			time.Sleep(pause / 10) // gathers a burst into one frame
		case <-again:
		case <-ctx.Done():
			return ctx.Err()
		}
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

func (v *Viewer) read(id string, stream int, offset int64) (u Update, more bool, err error) {
	name := []string{record.Stdout, record.Stderr}[stream]
	c, err := v.history.Output(id, name, offset, chunk)
	if err == nil && c.Total-offset > backlog {
		c, err = v.history.Output(id, name, c.Total-backlog, chunk)
	}
	return Update{Stream: stream, Data: c.Data, Next: c.Next, Skipped: c.Offset - offset}, c.Next < c.Total, err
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

// obey acts on what the page sends. A terminal that it took over goes back when the socket ends.
func (v *Viewer) obey(ctx context.Context, conn *websocket.Conn, id string, tell func(any) error) {
	var handBack func()
	release := func() {
		if handBack != nil {
			handBack()
			handBack = nil
		}
	}
	defer release()
	for conn.SetReadLimit(2 * jobs.MaxInput); ; {
		_, data, err := conn.Read(ctx)
		var order struct{ Type, Data string }
		if err != nil || json.Unmarshal(data, &order) != nil {
			return
		}
		switch job := v.engine.Job(id); {
		case web.Role(ctx) != Control:
			err = errors.New(watchOnly)
		case job == nil:
			err = errors.New("this server is not running that job")
		case order.Type == "take" && handBack == nil:
			if handBack, err = job.TakeOver(); err == nil {
				err = tell(map[string]bool{"control": true})
			}
		case order.Type == "release":
			release()
			err = tell(map[string]bool{"control": false})
		case order.Type == "input" && handBack != nil:
			err = v.engine.Send(ctx, job, jobs.Input{Data: []byte(order.Data), Person: true})
		default:
			err = errors.New("take over the terminal before you type")
		}
		if err != nil && tell(map[string]string{"error": backends.AsRefusal(err).Message}) != nil {
			return
		}
	}
}
