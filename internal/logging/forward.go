package logging

import (
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// LoggerKey is the attribute that names the part of the program that logs.
const LoggerKey = "logger"

// Message is a forwarded record.
type Message struct {
	Time    time.Time
	Level   slog.Level
	Logger  string // the LoggerKey attribute, if any
	Text    string
	Context map[string]any // the other attributes, with groups as "group.key"
}

// Forwarder passes messages to a sink, such as an MCP client, at a limited rate. Until a sink is
// attached it queues them, and drops the oldest. It is safe for concurrent use.
type Forwarder struct {
	level slog.LevelVar
	now   func() time.Time

	mu                   sync.Mutex
	perMinute, queueSize int
	off, bare            bool
	sink                 func(Message)
	queue                []Message
	window               time.Time // when the present minute began
	sent                 int       // within it
	dropped, reported    int
}

// NewForwarder returns a Forwarder for Info and above, 60 messages a minute, with a queue of 100.
func NewForwarder() *Forwarder {
	return &Forwarder{now: time.Now, perMinute: 60, queueSize: 100}
}

// SetLevel sets the lowest level to forward.
func (f *Forwarder) SetLevel(level slog.Level) { f.level.Set(level) }

// SetLimits sets how many messages are forwarded in a minute, and how many wait for a sink.
func (f *Forwarder) SetLimits(perMinute, queueSize int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.perMinute, f.queueSize = perMinute, max(0, queueSize)
}

// SetContent says whether anything is forwarded, whatever the level, and whether messages keep their Context.
func (f *Forwarder) SetContent(enabled, withContext bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.off, f.bare = !enabled, !withContext
}

// Attach sends the queued messages to sink, and then all later ones; nil goes back to queueing.
// The sink runs on the goroutine that logs, with no lock held, and must not block.
func (f *Forwarder) Attach(sink func(Message)) {
	f.mu.Lock()
	queued := f.queue
	f.sink, f.queue = sink, nil
	f.mu.Unlock()
	for _, m := range queued {
		if m.Level >= f.level.Level() {
			f.offer(m)
		}
	}
}

func (f *Forwarder) offer(m Message) {
	f.mu.Lock()
	sink, due := f.sink, f.admit(m)
	f.mu.Unlock()
	for _, m := range due {
		sink(m)
	}
}

// admit returns what to send now: nothing, or m, which in a new minute follows word of any losses.
func (f *Forwarder) admit(m Message) (due []Message) {
	if f.off {
		return nil
	}
	if f.bare {
		m.Context = nil
	}
	if f.sink == nil {
		f.queue = append(f.queue, m)
		excess := max(0, len(f.queue)-f.queueSize)
		f.queue, f.dropped = f.queue[excess:], f.dropped+excess
		return nil
	}
	if now := f.now(); now.Sub(f.window) >= time.Minute {
		f.window, f.sent = now, 0
		// The notice counts towards the limit, but never takes the only place.
		if lost := f.dropped - f.reported; lost > 0 && f.perMinute > 1 && Warning >= f.level.Level() {
			due = append(due, Message{
				Time: now, Level: Warning, Logger: "logging",
				Text: fmt.Sprintf("%d log messages were dropped", lost), Context: map[string]any{"dropped": lost},
			})
			f.sent, f.reported = 1, f.dropped
		}
	}
	if f.sent >= f.perMinute {
		f.dropped++
		return nil
	}
	f.sent++
	return append(due, m)
}
