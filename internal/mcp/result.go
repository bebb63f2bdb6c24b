package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/policy"
)

// Some clients cut a result at 10 KB or 256 lines. Output gets this much of that, and the rest is for what follows it.
const outputBytes, outputLines, replyBytes = 7500, 200, 9900

// jobResult is what exec and interact return.
type jobResult struct {
	JobID           string            `json:"job_id"`
	Status          string            `json:"status"`
	ExitCode        *int              `json:"exit_code,omitempty"`
	Signal          string            `json:"signal,omitempty"`
	Reason          string            `json:"reason,omitempty"`
	Stdout          string            `json:"stdout"`
	Stderr          string            `json:"stderr"`
	OmittedBytes    int64             `json:"omitted_bytes"`
	Screen          *string           `json:"screen,omitempty"`
	WaitingForInput bool              `json:"waiting_for_input"`
	Cwd             string            `json:"cwd"`
	DurationMS      int64             `json:"duration_ms"`
	Denials         []backends.Denial `json:"denials"`
	Notices         []string          `json:"notices,omitempty"`
	OmittedDenials  int               `json:"omitted_denials,omitempty"`
	OmittedNotices  int               `json:"omitted_notices,omitempty"`
	ViewerURL       string            `json:"viewer_url,omitempty"`
	Isolation       Isolation         `json:"isolation"`
}

// Isolation is a receipt in brief.
type Isolation struct {
	ReceiptID string             `json:"receipt_id"`
	Backend   string             `json:"backend"`
	Profile   string             `json:"profile"`
	Missing   []policy.Guarantee `json:"missing"`
}

// IsolationOf returns the receipt in brief.
func IsolationOf(r backends.Receipt) Isolation {
	return Isolation{ReceiptID: r.ID, Backend: r.Backend, Profile: r.Profile, Missing: r.MissingNames()}
}

func (i Isolation) String() string {
	return fmt.Sprintf("backend %s, profile %s, receipt %s, missing: %s", i.Backend, i.Profile, i.ReceiptID, cmp.Or(policy.Join(i.Missing), "nothing"))
}

func newJobResult(reply jobs.Reply) jobResult {
	r, o := reply.Receipt, reply.Receipt.Outcome
	ended := r.Ended
	if o.Status == jobs.Running {
		ended = time.Now()
	}
	return jobResult{JobID: r.ID, Status: o.Status, ExitCode: o.ExitCode, Signal: o.Signal, Reason: o.Reason, Stdout: reply.Stdout, Stderr: reply.Stderr,
		OmittedBytes: reply.Omitted, Cwd: reply.Cwd, DurationMS: max(0, ended.Sub(r.Started).Milliseconds()),
		Denials: append([]backends.Denial{}, reply.Denials...), Notices: reply.Notices, Isolation: IsolationOf(r)}
}

func (t *tools) jobResult(call *Call, job *jobs.Job, waiting bool) (*Result, error) {
	if !call.awaited() { // the output and the notices stay for a call whose reply will arrive
		return nil, context.Canceled
	}
	reply := t.engine.Take(job, outputBytes, outputLines)
	result := newJobResult(reply)
	result.WaitingForInput = waiting && result.Status == jobs.Running
	if job.Terminal() {
		if result.Screen = &reply.Screen; t.server.WatchURL != nil {
			result.ViewerURL = t.server.WatchURL(job.ID)
		}
		if job.State().TakenOver {
			result.Notices = append(result.Notices[:len(result.Notices):len(result.Notices)], "a person has taken over this terminal")
		}
	}
	return result.reply(), nil
}

// reply gives the denials and notices the room that the output has left, in the text and in the structured form.
func (r jobResult) reply() *Result {
	words := r.text()
	room := replyBytes - replyOverhead - len(r.Stdout) - len(r.Stderr) - len(r.Cwd)
	if r.Screen != nil {
		room -= len(*r.Screen)
	}
	room = max(room, replyOverhead)
	notices := make([]string, len(r.Notices))
	for i, notice := range r.Notices {
		notices[i] = brief(notice, room/3)
	}
	denials := leading(r.Denials, room-min(encodedSize(notices), room/2))
	notices = leading(notices, room-encodedSize(denials))
	r.OmittedDenials = len(r.Denials) - len(denials)
	r.OmittedNotices = len(r.Notices) - len(notices)
	r.Denials = denials
	r.Notices = notices
	return Text(words, r)
}

func (r jobResult) text() string {
	var b strings.Builder
	section := func(title, body string) {
		if body != "" {
			b.WriteString(title + strings.TrimSuffix(body, "\n") + "\n")
		}
	}
	section("", r.Stdout)
	section("[stderr]\n", r.Stderr)
	if r.Screen != nil && strings.TrimSpace(*r.Screen) != strings.TrimSpace(r.Stdout) {
		section("[screen]\n", *r.Screen)
	}
	fmt.Fprintf(&b, "[job_id %s: %s", r.JobID, r.Status)
	if r.ExitCode != nil {
		fmt.Fprintf(&b, ", exit code %d", *r.ExitCode)
	}
	for _, part := range [][2]string{{", signal ", r.Signal}, {", reason ", r.Reason}} {
		if part[1] != "" {
			b.WriteString(part[0] + part[1])
		}
	}
	if r.WaitingForInput {
		b.WriteString(", waiting for input")
	}
	fmt.Fprintf(&b, ", %d ms, cwd %.200s]\n[isolation: %s]\n", r.DurationMS, r.Cwd, r.Isolation)
	if r.OmittedBytes > 0 {
		fmt.Fprintf(&b, "[%d bytes omitted; read_output with this job_id pages through them]\n", r.OmittedBytes)
	}
	section("[viewer] ", r.ViewerURL)
	var extras []string
	for _, d := range r.Denials {
		extras = append(extras, "[denied] "+d.String())
	}
	for _, notice := range r.Notices {
		extras = append(extras, "[notice] "+notice)
	}
	return fit(b.String(), extras, "sandbox_info with this job_id has them")
}

// fit adds lines to text for as long as a reply has room, and says how many it left out and where they are.
func fit(text string, lines []string, where string) string {
	const mostLines, trailer = 250, 120
	var b strings.Builder
	b.WriteString(text)
	count := strings.Count(text, "\n")
	for i, line := range lines {
		if count += 1 + strings.Count(line, "\n"); b.Len()+len(line)+trailer > replyBytes || count > mostLines {
			fmt.Fprintf(&b, "[%d more; %s]\n", len(lines)-i, where)
			break
		}
		b.WriteString(line + "\n")
	}
	return b.String()
}
