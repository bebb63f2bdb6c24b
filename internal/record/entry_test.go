package record

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
)

const workspace = "/srv/project"

func open(t *testing.T) (*Log, *History) {
	t.Helper()
	dir := t.TempDir()
	log, err := OpenLog(LogOptions{Dir: dir, Workspace: workspace})
	must(t, err)
	t.Cleanup(log.Close)
	history, err := OpenHistory(HistoryOptions{Dir: dir, Workspace: workspace, Live: func(string) *jobs.Job { return nil }})
	must(t, err)
	t.Cleanup(history.Close)
	return log, history
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func written(t *testing.T, log *Log) (records []audit.Record) {
	t.Helper()
	must(t, audit.Scan(log.Dir(), audit.Filter{}, func(record audit.Record) error {
		records = append(records, record)
		return nil
	}))
	return records
}

func exited(id, workspace string) backends.Receipt {
	return backends.Receipt{ID: id, Command: "work", Workspace: workspace, Outcome: backends.Outcome{Status: jobs.Exited, ExitCode: new(1)}}
}

func TestSecretsThatACommandExportsStayOutOfItsRecords(t *testing.T) {
	const secret = "dummy-value-1234"
	log, history := open(t)
	entry := NewEntry(log, history, Command{ID: "a1"})
	must(t, entry.Start(exited("a1", workspace)))
	writers, drained := entry.Outputs(nil, nil)
	_, err := io.WriteString(writers[0], "printed "+secret)
	must(t, err)
	drained()
	entry.AddSecretsOf([]string{"API_TOKEN=" + secret})
	entry.End(exited("a1", workspace), nil)

	all, err := json.Marshal(written(t, log))
	must(t, err)
	if strings.Contains(string(all), secret) || !strings.Contains(string(all), "printed") {
		t.Errorf("the log holds %s", all)
	}
}

func TestAPersonsKeysAreRecordedAsLines(t *testing.T) {
	log, _ := open(t)
	auditing, _ := log.Settings()
	auditing.Level = "debug"
	must(t, log.SetAudit(auditing))
	entry := NewEntry(log, nil, Command{ID: "a1"})
	for _, keys := range []string{"l", "s\r", "unfinished"} {
		must(t, entry.Input(jobs.Input{Person: true}, []byte(keys), false))
	}
	entry.End(exited("a1", workspace), nil)

	var lines []string
	for _, record := range written(t, log) {
		if record.Kind == audit.KindInput {
			lines = append(lines, strings.TrimSpace(record.Input))
		}
	}
	if !slices.Equal(lines, []string{"ls", "unfinished"}) || !entry.HadInput() {
		t.Errorf("got %q", lines)
	}
}

func TestHistoryShowsOnlyItsOwnWorkspace(t *testing.T) {
	log, history := open(t)
	NewEntry(log, history, Command{ID: "a1"}).Save(exited("a1", workspace), nil)
	NewEntry(log, history, Command{ID: "b2"}).Save(exited("b2", "/srv/other"), nil)
	if receipt, err := history.Receipt("a1"); err != nil || receipt.Command != "work" {
		t.Errorf("got %+v, %v", receipt, err)
	}
	if _, err := history.Output("b2", Stdout, 0, 1); err == nil || backends.AsRefusal(err).Code != "unknown_job" {
		t.Errorf("for another workspace's job, got %v", err)
	}
}
