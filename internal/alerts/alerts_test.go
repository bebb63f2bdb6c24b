package alerts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/audit"
)

var (
	refusal = audit.Record{Kind: audit.KindRefusal, Command: "blocked", Code: "blocked", Reason: "blocked: by a rule"}
	failure = audit.Record{Kind: audit.KindExit, Command: "false", ExitCode: new(1)}
	noon    = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, opts Options, after time.Duration) *Monitor {
	t.Helper()
	m, err := Open(dir, opts)
	check(t, err)
	m.now = func() time.Time { return noon.Add(after) }
	return m
}

// observe stands for one short-lived process. It waits without Close's time limit, which a
// loaded machine could exceed.
func observe(m *Monitor, records ...audit.Record) *Monitor {
	for _, r := range records {
		m.Observe(r)
	}
	if m.matches != nil {
		close(m.matches)
		<-m.done
		m.cancel()
	}
	return m
}

func list(t *testing.T, m *Monitor, f Filter) []Alert {
	t.Helper()
	alerts, err := m.List(f)
	check(t, err)
	return alerts
}

func TestRules(t *testing.T) {
	for want, r := range map[string]audit.Record{
		"high-risk-command high":       {Kind: audit.KindStart, Risk: audit.RiskHigh},
		"security-violation critical":  refusal,
		"privileged-command medium":    {Kind: audit.KindStart, Privileged: true},
		"command-failure low":          failure,
		"suspicious-file-ops critical": {Kind: audit.KindStart, Destructive: true},
	} {
		got := list(t, observe(open(t, t.TempDir(), Options{}, 0), r), Filter{})
		if len(got) != 1 || got[0].RuleID+" "+string(got[0].Severity) != want {
			t.Errorf("want %s, got %+v", want, got)
		}
	}
	dir := filepath.Join(t.TempDir(), "alerts")
	observe(open(t, dir, Options{}, 0), audit.Record{Kind: audit.KindStart}, audit.Record{Kind: audit.KindExit, ExitCode: new(0), Privileged: true})
	if _, err := os.Stat(dir); err == nil {
		t.Error("records that match no rule touched the disk")
	}
}

func TestCooldownAndCapSpanProcesses(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		after             time.Duration
		total, suppressed int
	}{
		{0, 1, 0}, {59 * time.Second, 1, 0}, {time.Minute, 2, 1},
		{30 * time.Minute, 2, 1}, {45 * time.Minute, 2, 1}, {time.Hour, 3, 2},
		{8 * 24 * time.Hour, 1, 0},
	} {
		got := list(t, observe(open(t, dir, Options{MaxPerHour: 2}, step.after), refusal), Filter{})
		if len(got) != step.total || got[0].Suppressed != step.suppressed {
			t.Fatalf("%+v: got %+v", step, got)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(dir, "*.json")); len(files) != 1 {
		t.Errorf("retention left %v", files)
	}
}

func TestListAcknowledgeAndWatch(t *testing.T) {
	dir := t.TempDir()
	viewer := open(t, dir, Options{}, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	changed, err := viewer.Watch(ctx)
	check(t, err)
	observe(open(t, dir, Options{}, 0), refusal)
	<-changed
	observe(open(t, dir, Options{}, time.Second), failure)
	newest := list(t, viewer, Filter{Limit: 1})
	if len(newest) != 1 || newest[0].Severity != Low || len(list(t, viewer, Filter{Severity: Critical})) != 1 {
		t.Fatalf("newest = %+v", newest)
	}
	for i, id := range []string{newest[0].ID, newest[0].ID, newID(noon), "../" + newest[0].ID} {
		if done, err := viewer.Acknowledge(id, "operator"); err != nil || done != (i == 0) {
			t.Errorf("Acknowledge %d = %v, %v", i, done, err)
		}
	}
	if got := list(t, viewer, Filter{Acknowledged: new(true)}); len(got) != 1 || got[0].AcknowledgedBy != "operator" {
		t.Errorf("acknowledged = %+v", got)
	}
	cancel()
	for open := true; open; {
		_, open = <-changed
	}

	check(t, os.WriteFile(viewer.path(newest[0].ID), []byte("{"), 0o600))
	if got := list(t, viewer, Filter{}); len(got) != 1 {
		t.Errorf("with one damaged: %+v", got)
	}
	check(t, os.WriteFile(viewer.path(newest[0].ID), []byte(`{"version":2}`), 0o600))
	if _, err := viewer.List(Filter{}); !errors.Is(err, errNewer) {
		t.Errorf("with one newer: %v", err)
	}
}

func TestWebhook(t *testing.T) {
	got := make(chan Alert, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
			return
		}
		var a Alert
		_ = json.NewDecoder(r.Body).Decode(&a)
		got <- a
	}))
	observe(open(t, t.TempDir(), Options{Webhook: server.URL}, 0), refusal)
	moved := observe(open(t, t.TempDir(), Options{Webhook: server.URL + "/moved"}, 0), refusal)
	if len(got) != 1 || (<-got).Record.Command != "blocked" || moved.Dropped() != 1 {
		t.Errorf("want one delivery and one redirect not followed; dropped %d", moved.Dropped())
	}
	server.Close()
	var log bytes.Buffer
	observe(open(t, t.TempDir(), Options{Webhook: server.URL + "/SEKRIT", Logger: slog.New(slog.NewTextHandler(&log, nil))}, 0), refusal)
	if !strings.Contains(log.String(), "webhook") || strings.Contains(log.String(), "SEKRIT") {
		t.Errorf("log = %s", &log)
	}
	if _, err := Open(t.TempDir(), Options{Webhook: "file:///x"}); err == nil {
		t.Error("a file URL was accepted")
	}
}

func TestStuckWebhookBlocksNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer server.Close()
	m := open(t, t.TempDir(), Options{Webhook: server.URL}, 0)
	for range 10 * queueSize {
		m.Observe(refusal)
	}
	if m.Close() == nil {
		t.Error("Close did not report the abandoned alert")
	}
	<-m.done
	m.Observe(refusal)
	check(t, m.Close())
	if m.Dropped() == 0 || len(list(t, m, Filter{})) != 1 {
		t.Errorf("dropped %d, stored %v", m.Dropped(), list(t, m, Filter{}))
	}
}

func TestDesktopGetsTextAsData(t *testing.T) {
	bin := t.TempDir()
	program := filepath.Join(bin, "notify-send")
	check(t, os.WriteFile(program, []byte("#!/bin/sh\nprintf '%s\\n' \"$@\" \"$API_TOKEN\" >\"$0.args\"\n"), 0o700))
	t.Setenv("PATH", bin)
	t.Setenv("API_TOKEN", "SEKRIT")
	for _, dirs := range [][]string{{t.TempDir()}, {bin}} {
		m := open(t, t.TempDir(), Options{Desktop: true}, 0)
		m.notifyDirs = dirs
		observe(m, audit.Record{Kind: audit.KindRefusal, Code: refusal.Code, Command: "--help <b>$(id)\\074\x00"})
		args, err := os.ReadFile(program + ".args")
		if dirs[0] != bin {
			if err == nil || m.Dropped() != 1 {
				t.Fatal("notify-send was taken from PATH")
			}
			continue
		}
		want := []string{"--app-name=Bulkhead", "--urgency=critical", "--", "Bulkhead: Command refused", `--help &lt;b&gt;$(id)\\074 `, "", ""}
		if got := strings.Split(string(args), "\n"); !slices.Equal(got, want) {
			t.Errorf("arguments = %q", got)
		}
	}
}

func TestAnErrorIsNoViolation(t *testing.T) {
	for code, want := range map[string]int{"not_found": 0, "too_many_jobs": 0, "approval_pending": 0, "not_allowed": 1} {
		m := observe(open(t, t.TempDir(), Options{}, 0), audit.Record{Kind: audit.KindRefusal, Code: code})
		if got := list(t, m, Filter{}); len(got) != want {
			t.Errorf("%s raised %+v", code, got)
		}
	}
}
