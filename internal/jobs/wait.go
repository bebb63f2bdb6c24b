package jobs

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs/text"
)

// Wait returns when the job ends, when until matches its unread output, when it blocks on its input, when a person hands
// its terminal back, after limit, or when ctx is done. It reports whether the job is blocked on its input. The job needs
// Options.Unread.
func (j *Job) Wait(ctx context.Context, limit time.Duration, until *text.Pattern) (waitingForInput bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer j.Touch()

	m := &matcher{ctx: ctx, pattern: until, matched: make(chan struct{})}
	j.mu.Lock()
	j.active = time.Now()
	j.waiters++
	handedBack := j.nextHandBack()
	if until != nil {
		m.echo = j.in.echo
		for stream, window := range j.unread {
			m.recent[stream] = []byte(window.Tail())
		}
		j.watchers[m] = struct{}{}
		go m.matchBacklog()
	}
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.watchers, m)
		j.waiters--
	}()

	// A caller who names a pattern wants to wait for it, and an event loop that watches its input may still print it.
	blocked := j.blocked(ctx, until != nil)
	select {
	case <-blocked:
		return true
	case <-j.done:
		return false
	case <-ctx.Done():
		return false
	case <-handedBack:
	case <-m.matched:
	}
	// What matched is often a prompt or a last line, so the state that follows it is worth a moment.
	select {
	case <-j.blocked(ctx, false):
		return true
	case <-j.done:
	case <-ctx.Done():
	case <-time.After(settleFor):
	}
	return false
}

// Awaited reports whether a call is waiting on the job, and so will learn how it ends.
func (j *Job) Awaited() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.waiters > 0
}

// blocked returns a channel that is closed if the job blocks on input that the agent can send, before ctx is done.
func (j *Job) blocked(ctx context.Context, alone bool) <-chan struct{} {
	j.mu.Lock()
	sent := j.in.sent
	open := j.stream() != nil && !j.in.closed && !j.takeover.held && j.reason == ""
	j.mu.Unlock()
	blocked := make(chan struct{})
	if open {
		go func() {
			if j.process.AwaitInput(ctx, sent, alone) == nil && !j.State().TakenOver {
				close(blocked)
			}
		}()
	}
	return blocked
}

const (
	settleFor = 10 * time.Millisecond
	// matchContext is how much earlier output a match may reach back into.
	matchContext = 4 << 10
)

// matcher sees every piece of output, so that a flood cannot carry a match past it.
type matcher struct {
	ctx context.Context // the wait's; no matching outlasts it

	mu      sync.Mutex
	pattern *text.Pattern // nil once it has matched
	echo    string        // the terminal's echo of the input, which is not the program's answer
	recent  [2][]byte
	begun   [2]bool
	matched chan struct{}
}

// matchBacklog looks at the output that was unread when the wait began, unless newer output has led to that already.
func (m *matcher) matchBacklog() {
	for stream := range m.recent {
		m.feed(stream, nil)
	}
}

func (m *matcher) feed(stream int, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pattern == nil || (len(data) == 0 && m.begun[stream]) {
		return
	}
	m.begun[stream] = true
	recent := append(m.recent[stream], data...)
	cleaned := text.Clean(recent[:text.Complete(recent)])
	if m.echo != "" {
		cleaned = withoutEcho(cleaned, m.echo)
	}
	if at, err := m.pattern.Index(m.ctx, cleaned); err == nil && at >= 0 {
		m.pattern = nil
		close(m.matched)
	}
	if len(recent) > matchContext {
		recent, m.echo = append(recent[:0], recent[len(recent)-matchContext:]...), ""
	}
	m.recent[stream] = recent
}

// withoutEcho removes the first echo of each line sent, or the part of one that has arrived so far.
func withoutEcho(output, sent string) string {
	var kept strings.Builder
	for line := range strings.FieldsFuncSeq(sent, func(r rune) bool { return r == '\r' || r == '\n' }) {
		before, after, found := strings.Cut(output, line)
		if !found {
			if strings.HasPrefix(line, output) {
				output = ""
			}
			break
		}
		kept.WriteString(before)
		output = after
	}
	return kept.String() + output
}

// Reply is the state of a job, and its output since the last Reply, as text for a model.
type Reply struct {
	Receipt        backends.Receipt
	Stdout, Stderr string
	Omitted        int64 // raw bytes left out of the two
	Screen         string
	Cwd            string
	Notices        []string          // those not yet told
	Denials        []backends.Denial // filled in by the engine
}

// Take drains the unread output into a Reply whose text fits in maxBytes and maxLines. The job needs Options.Unread.
func (j *Job) Take(maxBytes, maxLines int) Reply {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := Reply{Receipt: j.receipt, Cwd: j.cwd, Notices: j.receipt.Notices[min(j.told, len(j.receipt.Notices)):]}
	j.told = len(j.receipt.Notices)
	if j.takeover.untold {
		r.Notices = append(slices.Clone(r.Notices), "a person has used this terminal, and has handed it back")
		j.takeover.untold = false
	}
	if j.screen != nil {
		whole := text.NewWindow()
		_, _ = whole.Write([]byte(j.screen.Text()))
		r.Screen, _ = whole.Take(maxBytes*3/4, maxLines*3/4, true)
		maxBytes, maxLines = maxBytes-len(r.Screen), maxLines-strings.Count(r.Screen, "\n")
	}
	// The shorter stream goes first, with up to half the room, and the other gets all that is left.
	texts, first := [2]*string{&r.Stdout, &r.Stderr}, 1
	if j.unread[0].Len() < j.unread[1].Len() {
		first = 0
	}
	for turn, stream := range []int{first, 1 - first} {
		taken, omitted := j.unread[stream].Take(maxBytes/(2-turn), maxLines/(2-turn), j.receipt.Outcome.Status != Running)
		*texts[stream], r.Omitted = taken, r.Omitted+omitted
		maxBytes, maxLines = maxBytes-len(taken), maxLines-strings.Count(taken, "\n")
	}
	return r
}

// TakeDenials returns the receipt's denials that it has not returned before.
func (j *Job) TakeDenials() []backends.Denial {
	j.mu.Lock()
	defer j.mu.Unlock()
	fresh := j.receipt.Denials[min(j.denied, len(j.receipt.Denials)):]
	j.denied = len(j.receipt.Denials)
	return fresh
}
