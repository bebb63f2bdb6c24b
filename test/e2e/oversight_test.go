package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/authorize"
	"bulkhead/internal/testenv"
	"bulkhead/policy"
	"bulkhead/test/harness"
)

// These tests are of the ways in which a person is told, asked and obeyed that a browser cannot reach.

func TestAnAlertReachesTheWebhookWithoutItsSecret(t *testing.T) {
	f := fixture(t)
	posted := make(chan alerts.Alert, 8)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var alert alerts.Alert
		if err := json.NewDecoder(r.Body).Decode(&alert); err != nil || r.Method != http.MethodPost {
			t.Errorf("the webhook got a %s: %v", r.Method, err)
		}
		posted <- alert
	}))
	defer hook.Close()
	configure(f, fmt.Sprintf("[alerts]\nwebhook = %q\n", hook.URL))
	c := f.Serve("--profile", profile(f, "[rules]\nblock = [\"tee\"]\n"))
	c.Exec("true") // raises none
	refused(t, c.Call("exec", args{"command": "API_TOKEN=dummy-secret-value tee notes"}), "blocked")
	select {
	case alert := <-posted:
		harness.Contains(t, alert.RuleName+alert.Record.Command, "Command refused", "tee notes")
		lacks(t, fmt.Sprint(alert), "dummy-secret-value")
	case <-time.After(harness.Patience):
		t.Fatalf("the webhook got nothing:\n%s", c.Stderr())
	}
}

func TestAnAlertReachesTheDesktop(t *testing.T) {
	bwrap := testenv.Program(t, "bwrap")
	f := fixture(t)
	told := f.Outside + "/told"
	mock := f.Write(f.Outside+"/notify-send", "#!/bin/sh\nprintf '%s\\n' \"$@\" >"+told+".new && /bin/mv "+told+".new "+told+"\n")
	f.Must(os.Chmod(mock, 0o755))
	// Only a system directory is searched, so the server gets mounts of its own in which the mock is in one.
	place := "/usr/bin/notify-send"
	if _, err := os.Stat(place); err != nil {
		place = "/run/current-system/sw/bin/notify-send"
	}
	f.Launcher = []string{bwrap, "--dev-bind", "/", "/", "--tmpfs", "/run", "--ro-bind", mock, place}
	configure(f, "[alerts]\ndesktop = true\n")
	c := f.Serve("--profile", profile(f, "[rules]\nblock = [\"tee\"]\n"))
	refused(t, c.Call("exec", args{"command": "tee '<b>notes'"}), "blocked")
	harness.Eventually(t, "the desktop was told", func() bool { return f.Exists(told) })
	harness.Contains(t, f.Read(told), "--urgency=critical", "Bulkhead: Command refused", "tee '&lt;b&gt;notes'")
}

func TestAnHTTPSHostWaitsForAnAnswerInTheViewer(t *testing.T) {
	testenv.Program(t, "curl")
	f := fixture(t)
	site := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "reached") }))
	defer site.Close()
	// Trusting this certificate alone shows that the proxy passes the connection through unopened.
	f.Write("site.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw})))
	command := "curl -sf --noproxy '' --cacert site.pem " + site.URL
	c, control := withViewer(t, f, "--profile", profile(f, "ask_hosts = true\n"))

	for _, step := range []struct{ answer, stdout string }{
		{`{"approved":false}`, ""},
		{`{"approved":true}`, "reached"},
		{`{"approved":true,"lasting":true}`, "reached"},
	} {
		_, reply := c.Begin("tools/call", args{"name": "exec", "arguments": args{"command": command, "wait_ms": long}})
		var questions []authorize.Question
		harness.Eventually(t, "the person was asked", func() bool {
			questions = shownBy[[]authorize.Question](t, control, "/api/approvals")
			return len(questions) > 0
		})
		if q := questions[0]; q.Kind != authorize.KindHost || q.Subject != site.Listener.Addr().String() || !q.Awaited {
			t.Errorf("the question is %+v", q)
		}
		post(t, control, "/api/approvals/"+questions[0].Ref, step.answer)
		expect(t, harness.ReplyOf(<-reply), args{"stdout": step.stdout, "status": "exited"})
	}
	expect(t, c.Exec(command), args{"stdout": "reached"})
}

func TestAShownReceiptHasItsLimits(t *testing.T) {
	f := fixture(t)
	c, control := withViewer(t, f, "--profile", profile(f, "[limits]\nfile_size = '2MiB'\n"))
	receipt := shownBy[backends.Receipt](t, control, "/api/jobs/"+c.Exec("exec head -c 3M /dev/zero >over").Str("job_id"))
	if len(receipt.Denials) != 1 || receipt.Denials[0].Kind != "file_size" || receipt.Missing[policy.CPU] != "no limit is set" {
		t.Fatalf("%+v", receipt)
	}
	harness.Contains(t, receipt.Denials[0].String(), "2MiB")

	// A limit is shown with its amount where a cgroup is delegated, and as the reason why nothing ran where none is.
	c, control = withViewer(t, f, "--memory", "256MiB")
	c.Call("exec", args{"command": "true", "wait_ms": long})
	newest := shownBy[jobListing](t, control, "/api/jobs").Jobs[0]
	receipt = shownBy[backends.Receipt](t, control, "/api/jobs/"+newest.ID)
	if refusal := receipt.Outcome.Refusal; refusal != nil {
		harness.Contains(t, refusal.Message+refusal.Fix, "memory", "cgroup")
	} else {
		harness.Contains(t, receipt.Enforced[policy.Memory], "256MiB for the job")
	}
}

type jobListing struct {
	Jobs        []struct{ ID string }
	LeftRunning []string `json:"left_running"`
}

func TestAStoppedJobsUsageCountsItsChildren(t *testing.T) {
	eachBackend(t, func(t *testing.T, f *harness.Fixture, flags []string) {
		c, control := withViewer(t, f, flags...)
		// The child takes 64 MiB, and then works until it has had a third of a second of processor time.
		const child = `printf -v big %67108864s; until read -ra stat </proc/self/stat && ((stat[13] + stat[14] > 33)); do :; done; echo ready; read`
		id := c.Call("exec", args{"command": "bash -c '" + child + "'; true", "stdin": "", "wait_ms": long}).Str("job_id")
		post(t, control, "/api/jobs/"+id+"/stop", "{}")
		harness.Contains(t, c.Call("interact", args{"job_id": id, "wait_ms": long}).Text, "a person stopped this job")
		if used := shownBy[backends.Receipt](t, control, "/api/jobs/"+id).Usage; used.CPUMillis < 300 || used.PeakMemory < 64<<20 {
			t.Errorf("%+v", used)
		}
	})
}

func TestWhatAJobLeftRunningCanBeStopped(t *testing.T) {
	stopsLeftovers := func(t *testing.T, f *harness.Fixture, flags []string) {
		c, control := withViewer(t, f, flags...)
		runaway, bystander := c.Exec("setsid sleep 600 >/dev/null 2>&1 & echo $!"), c.Exec("sleep 600 >/dev/null 2>&1 &")
		c.Exec("true")
		leftRunning := func() []string { return shownBy[jobListing](t, control, "/api/jobs").LeftRunning }
		if got := leftRunning(); !slices.Equal(got, []string{runaway.Str("job_id"), bystander.Str("job_id")}) {
			t.Fatalf("left running: %v", got)
		}
		post(t, control, "/api/jobs/"+runaway.Str("job_id")+"/stop", "{}")
		harness.Eventually(t, "only the other was left", func() bool { return slices.Equal(leftRunning(), []string{bystander.Str("job_id")}) })
		next := c.Exec("kill -0 " + strings.TrimSpace(runaway.Str("stdout")))
		harness.Contains(t, next.Text, "No such process", "a person stopped the processes that job "+runaway.Str("job_id"))
	}
	eachBackend(t, stopsLeftovers)
	t.Run("no namespaces", func(t *testing.T) {
		f := fixture(t)
		f.Withhold("userns")
		stopsLeftovers(t, f, nil)
	})
}
