package record

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/headtail"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/rules"
)

// Command is what the records say of a command, beyond its receipt.
type Command struct {
	ID      string
	Purpose string
	Labels  map[string]string
	Risk    rules.Assessment
	// Stdin is the command's input, if that is known before it starts.
	Stdin string
	// Exported, if set, returns the variables that other commands have exported by now, as KEY=VALUE. Input that comes
	// later may hold their secrets.
	Exported func() []string
}

// Entry records one command: Start before it runs, Input as it is sent some, and End before anyone is told the result.
type Entry struct {
	Command
	log     *Log
	history *History // nil if none is kept

	stdout, stderr *headtail.Buffer // both ends of each stream
	timeline       *store.Timeline  // nil without history
	input          inputLog

	mu      sync.Mutex
	secrets []string
}

// NewEntry returns the entry of a command, and writes nothing yet. history may be nil.
func NewEntry(log *Log, history *History, command Command) *Entry {
	// Each end of a stream is kept a little longer than the log will keep it, so that a secret which straddles the log's
	// cut is still seen whole.
	auditing, _ := log.Settings()
	keep := auditing.OutputLimit()/2 + 8<<10
	return &Entry{
		Command: command, log: log, history: history,
		stdout: &headtail.Buffer{HeadLimit: keep, TailLimit: keep},
		stderr: &headtail.Buffer{HeadLimit: keep, TailLimit: keep},
	}
}

// AddSecretsOf keeps the secrets among these variables, given as KEY=VALUE, out of the command's records.
func (e *Entry) AddSecretsOf(env []string) { e.AddSecrets(audit.SecretsOf(env)) }

// AddSecrets keeps these values out of the command's records.
func (e *Entry) AddSecrets(found []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.secrets = slices.Concat(e.secrets, found)
	slices.Sort(e.secrets)
	e.secrets = slices.Compact(e.secrets)
}

// Secrets returns the values that no record of the command may hold. The result must not be changed.
func (e *Entry) Secrets() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.secrets
}

// Start records that the command is about to run. If it fails, the command must not run.
func (e *Entry) Start(receipt backends.Receipt) error {
	record := e.record(audit.KindStart, receipt)
	record.Details = map[string]any{"missing": receipt.MissingNames()} // in case no end is ever recorded
	if err := e.log.Append(record); err != nil {
		return err
	}
	e.input.given.Store(e.Stdin != "")
	return e.recordLine(audit.Line{Text: []byte(e.Stdin)}, fromProgram)
}

// Outputs returns where the raw stdout and stderr go: to the records, and to the caller's writers, which may be nil.
// Call drained after the last write.
func (e *Entry) Outputs(stdout, stderr io.Writer) (writers [2]io.Writer, drained func()) {
	var files []io.Closer
	if e.history != nil {
		e.timeline = e.history.store.Timeline(e.ID)
		files = append(files, e.timeline)
	}
	tee := func(stream int, captured io.Writer, callers io.Writer) io.Writer {
		all := []io.Writer{captured}
		if e.history != nil {
			file := e.history.store.Output(e.ID, []string{Stdout, Stderr}[stream])
			all = append(all, e.timeline.Writer(stream), file)
			files = append(files, file)
		}
		if callers != nil {
			all = append(all, callers)
		}
		return io.MultiWriter(all...)
	}
	writers = [2]io.Writer{tee(0, e.stdout, stdout), tee(1, e.stderr, stderr)}
	return writers, func() {
		for _, file := range files {
			_ = file.Close() // what a full disk dropped is counted in the store
		}
	}
}

// Resizing records that the job's terminal changes its size. Call it only after Outputs.
func (e *Entry) Resizing(from, to jobs.Size) {
	if e.timeline != nil && from != to {
		e.timeline.Resize(from.Cols, from.Rows, to.Cols, to.Rows)
	}
}

// Captured returns the start and the end of each stream.
func (e *Entry) Captured() (stdout, stderr string) {
	stdout, _ = joinEnds(e.stdout)
	stderr, _ = joinEnds(e.stderr)
	return stdout, stderr
}

func joinEnds(stream *headtail.Buffer) (text string, omitted int64) {
	head, tail, omitted := stream.Ends()
	return string(head) + string(tail), omitted
}

// End records an exit or a refusal. Either has happened by now, so a failure can only be logged. job is nil if no
// process was started.
func (e *Entry) End(receipt backends.Receipt, job *jobs.Job) {
	outcome := receipt.Outcome
	record := e.record(audit.KindExit, receipt)
	record.ExitCode = outcome.ExitCode
	record.Signal = outcome.Signal
	record.Reason = outcome.Reason
	record.DurationMS = receipt.Ended.Sub(receipt.Started).Milliseconds()
	record.HostsReached = receipt.HostsReached
	record.HostsRefused = receipt.HostsRefused
	record.CredentialsUsed = receipt.CredentialsUsed
	record.Stdout, record.Unseen[0] = joinEnds(e.stdout)
	record.Stderr, record.Unseen[1] = joinEnds(e.stderr)
	record.Receipt, _ = json.Marshal(receipt) // plain data
	if outcome.Refusal != nil {
		record.Kind = audit.KindRefusal
		record.Code = outcome.Refusal.Code
		record.Reason = outcome.Refusal.Code + ": " + outcome.Refusal.Message
	}
	err := cmp.Or(e.endInput(), e.log.Append(record))
	alreadyTold := outcome.Refusal != nil && errors.Is(err, outcome.Refusal)
	if err != nil && !alreadyTold {
		slog.Error("the end of a command could not be recorded", "job", receipt.ID, "error", err)
	}
	e.Save(receipt, job)
}

func (e *Entry) record(kind audit.Kind, receipt backends.Receipt) audit.Record {
	return audit.Record{
		Kind: kind, JobID: receipt.ID, Command: receipt.Command, Dir: receipt.Cwd,
		Purpose: e.Purpose, Category: e.Labels["category"],
		Risk: string(e.Risk.Risk), Privileged: e.Risk.Privileged, Destructive: e.Risk.Destructive,
		Network: e.Risk.Network, ModifiesFiles: e.Risk.ModifiesFiles,
		Backend: receipt.Backend, Profile: receipt.Profile, PolicyDigest: receipt.PolicyDigest,
		Secrets: e.Secrets(),
	}
}

// keptCommand is how much of a command's text history holds.
const keptCommand = 16 << 10

// Save puts the command in history as it stands. job is nil if no process was started.
func (e *Entry) Save(receipt backends.Receipt, job *jobs.Job) {
	if e.history == nil {
		return
	}
	if len(receipt.Command) > keptCommand {
		receipt.Command = fmt.Sprintf("%.*s… (%d bytes in all)", keptCommand, receipt.Command, len(receipt.Command))
	}
	outcome := receipt.Outcome
	saved := store.Record{
		ID: receipt.ID, Command: receipt.Command, Purpose: fmt.Sprintf("%.1000s", e.Purpose), Labels: e.Labels,
		Cwd: receipt.Cwd, Workspace: receipt.Workspace, Started: receipt.Started, Ended: receipt.Ended,
		Status: outcome.Status, Reason: outcome.Reason, Signal: outcome.Signal, ExitCode: outcome.ExitCode,
	}
	if outcome.Refusal != nil {
		saved.Note = outcome.Refusal.Message
	}
	if job != nil {
		state := job.State()
		saved.PID = state.PID
		saved.Terminal = job.Terminal()
		saved.Cols, saved.Rows = state.Size.Cols, state.Size.Rows
	}
	saved.Receipt, _ = json.Marshal(receipt) // plain data
	if err := e.history.store.Save(saved); err != nil {
		slog.Warn("a job could not be saved to history", "job", receipt.ID, "error", err)
	}
}
