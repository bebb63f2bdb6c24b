package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/atomicfile"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
	"bulkhead/internal/record"
	"bulkhead/internal/shell"
)

// SessionState returns the directory of the next command, and the variables that commands have exported, with secrets redacted.
func (e *Engine) SessionState() (cwd string, exported []string) {
	state := e.Shell().Over(nil)
	for _, entry := range shell.Flatten(state.Env) {
		exported = append(exported, e.Log.Redact(entry))
	}
	return cmp.Or(state.Dir, e.Policy().Dir()), exported
}

// savedSession is a session on disk.
type savedSession struct {
	Version     int               `json:"version"`
	Cwd         string            `json:"cwd"`
	Env         map[string]string `json:"env"`
	HistoryFrom time.Time         `json:"history_from,omitzero"`
}

const sessionVersion = 1

// sessionFile is named by the policy, workspace included. What a sandbox exported must never reach a wider one.
func (e *Engine) sessionFile() string {
	return filepath.Join(e.config.Records, "sessions", strings.TrimPrefix(e.config.Policy.Digest(), "sha256:")+".json")
}

// SaveSession keeps the session for the next server with this policy, apart from variables that look secret.
// historyFrom is the front end's own, and comes back from ResumeSession.
func (e *Engine) SaveSession(historyFrom time.Time) error {
	state := e.Shell().Over(nil)
	saved := savedSession{Version: sessionVersion, Cwd: state.Dir, Env: state.Env, HistoryFrom: historyFrom}
	maps.DeleteFunc(saved.Env, func(name, value string) bool { return len(audit.SecretsOf([]string{name + "=" + value})) > 0 })
	data, _ := json.Marshal(saved) // plain data
	path := e.sessionFile()
	if old, _ := os.ReadFile(path); slices.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

// ResumeSession takes up what SaveSession kept, if anything.
func (e *Engine) ResumeSession() (historyFrom time.Time, err error) {
	data, err := os.ReadFile(e.sessionFile())
	if errors.Is(err, fs.ErrNotExist) {
		return historyFrom, nil
	} else if err != nil {
		return historyFrom, err
	}
	var saved savedSession
	if json.Unmarshal(data, &saved) != nil || saved.Version != sessionVersion {
		return historyFrom, fmt.Errorf("%s is damaged, or from a later Bulkhead", e.sessionFile())
	}
	if _, err := os.Stat(saved.Cwd); err == nil { // one in the last sandbox's /tmp is gone
		e.Chdir(saved.Cwd)
	}
	e.Export(saved.Env)
	return saved.HistoryFrom, nil
}

// Typed is the reason in history of a command that was typed into a running shell, whose outcome is not known.
const Typed = "typed"

// RememberTyped puts a command that Permit let through in history, once it has been sent.
func (e *Engine) RememberTyped(request Request, receipt backends.Receipt) {
	receipt.Cwd = request.Cwd
	receipt.Ended = time.Now()
	receipt.Outcome = backends.Outcome{Status: jobs.Exited, Reason: Typed}
	record.NewEntry(e.Log, e.History, record.Command{ID: receipt.ID, Purpose: request.Purpose, Labels: request.Labels}).Save(receipt, nil)
}
