package engine

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
	"bulkhead/internal/record"
	"bulkhead/internal/sandbox/sandboxtest"
	"bulkhead/internal/sandboxinit/wire"
)

func newEngine(t *testing.T, backend *sandboxtest.Backend, adjust func(*Config)) *Engine {
	t.Helper()
	config := Config{Backends: []backends.Backend{backend}}
	config.Dirs, config.Policy = sandboxtest.Scratch(t)
	if adjust != nil {
		adjust(&config)
	}
	e, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func mustRun(t *testing.T, e *Engine, request Request) backends.Receipt {
	t.Helper()
	job, err := e.Start(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	<-job.Done()
	return job.Receipt()
}

func refusalCode(t *testing.T, e *Engine, request Request) string {
	t.Helper()
	_, err := e.Start(t.Context(), request)
	refused, ok := errors.AsType[*Refused](err)
	if !ok {
		t.Fatalf("got %v, and no refusal", err)
	}
	if len(refused.Receipt.Enforced) != 0 || refused.Receipt.Outcome.Status != jobs.Refused {
		t.Errorf("the receipt of a refusal is %+v", refused.Receipt)
	}
	return refused.Code
}

func recordedKinds(e *Engine) (kinds []audit.Kind) {
	_ = audit.Scan(e.Log.Dir(), audit.Filter{}, func(r audit.Record) error { // a failure shows as missing records
		kinds = append(kinds, r.Kind)
		return nil
	})
	return kinds
}

func TestAStartIsRecordedBeforeTheCommandRunsAndAnEndBeforeItsResult(t *testing.T) {
	backend := &sandboxtest.Backend{}
	e := newEngine(t, backend, nil)
	var whileRunning []audit.Kind
	backend.Running = func(wire.Start, string) (string, wire.Exit) {
		whileRunning = recordedKinds(e)
		return "output", wire.Exit{Code: 3}
	}
	receipt := mustRun(t, e, Request{Command: "work", Stateful: true})
	if !slices.Equal(whileRunning, []audit.Kind{audit.KindStart}) || !slices.Equal(recordedKinds(e), []audit.Kind{audit.KindStart, audit.KindExit}) {
		t.Errorf("the log held %q while it ran, and then %q", whileRunning, recordedKinds(e))
	}
	saved, err := e.History.Record(receipt.ID)
	chunk, _ := e.History.Output(receipt.ID, record.Stdout, 0, 100)
	if err != nil || *saved.ExitCode != 3 || string(chunk.Data) != "output" {
		t.Errorf("history has %+v with %q, %v", saved, chunk.Data, err)
	}
}

func TestARefusedCommandOpensNoSandbox(t *testing.T) {
	backend := &sandboxtest.Backend{}
	e := newEngine(t, backend, func(c *Config) { c.Policy.Rules.Block = []string{"git push"} })
	for code, request := range map[string]Request{
		"blocked": {Command: "git push"}, "bad_argument": {Command: " "}, "unknown_profile": {Command: "true", Profile: "none"},
		"approval_unavailable": {Command: "true", ForceConfirm: true},
	} {
		if got := refusalCode(t, e, request); got != code {
			t.Errorf("%+v was refused as %s", request, got)
		}
	}
	if load := e.Load(); backend.Opened() != 0 || load != (Load{Refused: 4}) {
		t.Errorf("%d sandboxes were opened, and the load is %+v", backend.Opened(), load)
	}
}

func TestARefusedCallLeavesPendingNoticesForTheNext(t *testing.T) {
	backend := &sandboxtest.Backend{Launching: func(start wire.Start) *wire.Failure {
		if start.Argv[0] == "missing" {
			return &wire.Failure{Code: wire.NotFound, Message: "there is no such program"}
		}
		return nil
	}}
	e := newEngine(t, backend, nil)
	mustRun(t, e, Request{Argv: []string{"true"}})
	for _, s := range e.sandboxes.Open() {
		s.Close()
	}
	if code := refusalCode(t, e, Request{Argv: []string{"missing"}}); code != wire.NotFound {
		t.Errorf("got %s", code)
	}
	if notices := mustRun(t, e, Request{Argv: []string{"true"}}).Notices; len(notices) != 1 || !strings.Contains(notices[0], "new sandbox") {
		t.Errorf("got the notices %q", notices)
	}
}

func TestRunningJobsAreBoundedAndEndWithTheirSandbox(t *testing.T) {
	backend := &sandboxtest.Backend{Running: func(wire.Start, string) (string, wire.Exit) {
		<-t.Context().Done()
		return "", wire.Exit{}
	}}
	e := newEngine(t, backend, func(c *Config) { c.Settings.Jobs.MaxRunning = 1 })
	job, err := e.Start(t.Context(), Request{Command: "sleep"})
	if err != nil {
		t.Fatal(err)
	}
	if code := refusalCode(t, e, Request{Command: "true"}); code != "too_many_jobs" {
		t.Errorf("got %s", code)
	}
	backend.Crash()
	<-job.Done()
	if receipt := job.Receipt(); receipt.Outcome.Reason != jobs.Killed || len(receipt.Notices) != 1 {
		t.Errorf("got %+v with the notices %q", receipt.Outcome, receipt.Notices)
	}

	if job, err = e.Start(t.Context(), Request{Command: "sleep"}); err != nil {
		t.Fatal(err)
	}
	e.Close()
	if reason := job.Receipt().Outcome.Reason; reason != jobs.Cancelled {
		t.Errorf("after Close, the job's reason is %q", reason)
	}
}

func TestWideningThePolicyTakesAPerson(t *testing.T) {
	e := newEngine(t, &sandboxtest.Backend{}, nil)
	wider := e.Policy()
	wider.Net.AllowHosts = []string{"example.test"}
	if err := e.Reconfigure(t.Context(), Change{Summary: "wider", Policy: &wider}); err == nil || e.Policy().Net.AllowHosts != nil {
		t.Errorf("with nobody to ask, got %v", err)
	}
	narrower := e.Policy()
	narrower.Rules.Block = []string{"curl"}
	if err := e.Reconfigure(t.Context(), Change{Summary: "narrower", Policy: &narrower}); err != nil {
		t.Fatal(err)
	}
	if code := refusalCode(t, e, Request{Command: "curl x"}); code != "blocked" {
		t.Errorf("got %s", code)
	}
}
