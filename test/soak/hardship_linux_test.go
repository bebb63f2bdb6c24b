//go:build soak

package soak

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

// hardship is two servers whose state directory is on a small disk.
type hardship struct {
	*soak
	clients []*harness.Client
	serial  atomic.Int64
	// jobs holds the token of each job whose end a caller was told, and refused the tokens of those that must not have run.
	jobs, refused sync.Map
}

func TestSoakThroughHardship(t *testing.T) {
	disk := testenv.SmallDisk(t, "96m")
	if disk == "" {
		return
	}
	h := &hardship{soak: &soak{t: t, f: harness.New(t)}}
	h.f.Env = append(h.f.Env, "XDG_STATE_HOME="+disk)
	h.f.Shell("mkdir runs")
	h.clients = []*harness.Client{h.f.Serve(), h.f.Serve()}
	state := disk + "/bulkhead"
	calm := func() {}

	h.work(calm)
	before := h.refusals()
	testenv.FillDisk(t, disk+"/filler")
	h.exec(h.clients[0])
	if h.refusals() > before {
		t.Error("a command was refused while there was old output to remove")
	}
	h.work(func() { testenv.FillDisk(t, disk+"/filler") })
	t.Logf("%d commands were refused on the full disk", h.refusals())
	h.f.Must(os.Remove(disk + "/filler"))
	h.wantNoRefusal("there is room again")
	h.check()

	for name, lose := range map[string]func() error{
		"deleted": func() error { return os.RemoveAll(state) },
		"moved":   func() error { return os.Rename(state, disk+"/moved") },
	} {
		var once sync.Once
		h.work(func() {
			once.Do(func() { harness.Eventually(t, "the state directory is "+name, func() bool { return lose() == nil }) })
		})
		// What was recorded in the old directory went with it, as its owner asked.
		h.jobs.Clear()
		h.told.Clear()
		h.wantNoRefusal("the state directory was " + name)
		h.check()
	}

	resume := h.stallAClient()
	h.wantNoRefusal("another client is stalled")
	resume()
	h.check()
}

func (h *hardship) refusals() (count int) {
	for range h.refused.Range {
		count++
	}
	return count
}

func (h *hardship) command() (token, text string) {
	token = fmt.Sprint("token-", h.serial.Add(1))
	return token, fmt.Sprintf("echo %[1]s >>runs/all; echo %[1]s; seq 5000", token)
}

func (h *hardship) exec(c *harness.Client) {
	token, command := h.command()
	h.note(token, c.Call("exec", args{"command": command, "wait_ms": 50000}))
}

func (h *hardship) note(token string, r harness.Reply) {
	switch {
	case r.Str("code") == "audit_failed":
		h.refused.Store(token, true)
	case r.Int("exit_code") != 0 || !strings.HasPrefix(r.Str("stdout"), token+"\n"):
		h.t.Errorf("%s: %.500s", token, r.Text)
	default:
		h.jobs.Store(r.Str("job_id"), token)
		h.told.Store(r.Str("job_id"), 0)
	}
}

// work runs commands on every server at once, and meanwhile calls trouble again and again.
func (h *hardship) work(trouble func()) {
	var working sync.WaitGroup
	var busy atomic.Int64
	for i := range 8 {
		busy.Add(1)
		working.Go(func() {
			defer busy.Add(-1)
			for range max(*total/1000, 10) {
				h.exec(h.clients[i%len(h.clients)])
			}
		})
	}
	for busy.Load() > 0 {
		time.Sleep(20 * time.Millisecond)
		trouble()
	}
	working.Wait()
}

func (h *hardship) wantNoRefusal(when string) {
	before := h.refusals()
	h.work(func() {})
	if refused := h.refusals() - before; refused > 0 {
		h.t.Errorf("%s, and yet %d commands were refused", when, refused)
	}
}

// stallAClient starts a third server, and reads none of its replies until resume is called. Each must then be there.
func (h *hardship) stallAClient() (resume func()) {
	const requests = 40
	cmd := h.f.Command("serve")
	in, err := cmd.StdinPipe()
	h.f.Must(err)
	out, err := cmd.StdoutPipe()
	h.f.Must(err)
	h.f.Must(cmd.Start())
	send := func(message args) {
		message["jsonrpc"] = "2.0"
		h.f.Must(json.NewEncoder(in).Encode(message))
	}
	send(args{"id": 0, "method": "initialize", "params": args{"protocolVersion": "2025-11-25", "capabilities": args{}, "clientInfo": args{"name": "test"}}})
	send(args{"method": "notifications/initialized"})
	tokens := map[string]string{}
	for id := 1; id <= requests; id++ {
		token, command := h.command()
		tokens[fmt.Sprint(id)] = token
		send(args{"id": id, "method": "tools/call", "params": args{"name": "exec", "arguments": args{"command": command, "wait_ms": 50000}}})
	}
	return func() {
		defer time.AfterFunc(harness.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		for replies := json.NewDecoder(bufio.NewReader(out)); len(tokens) > 0; {
			var m harness.Message
			h.f.Must(replies.Decode(&m))
			if token, awaited := tokens[string(m.ID)]; awaited {
				h.note(token, harness.ReplyOf(m))
				delete(tokens, string(m.ID))
			}
		}
		h.f.Must(in.Close())
		h.f.Must(cmd.Wait())
	}
}

// check holds the history, the audit log and the workspace against what callers were told.
func (h *hardship) check() {
	ran := h.f.Read("runs/all")
	for token := range h.refused.Range {
		if strings.Contains(ran, token.(string)+"\n") {
			h.t.Errorf("%s was refused, and ran", token)
		}
	}
	reader := h.f.Serve()
	defer reader.Close()
	for id, token := range h.jobs.Range {
		harness.Eventually(h.t, fmt.Sprint("history has the end of job ", id), func() bool {
			return reader.Call("sandbox_info", args{"job_id": id}).Str("outcome.reason") == "exit"
		})
		// Output may have had to go, but then the reader is told so.
		r := reader.Call("read_output", args{"job_id": id})
		if !strings.HasPrefix(r.Str("output"), token.(string)) && r.Str("code") != "output_expired" && r.Int("dropped_bytes") <= 0 {
			h.t.Errorf("the output of job %s went without a word: %.300s", id, r.Text)
		}
	}
	h.jobs.Clear()
	h.checkRecords()
}
