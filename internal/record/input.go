package record

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
)

// inputLog is what it takes to record a job's input.
type inputLog struct {
	given atomic.Bool

	mu    sync.Mutex
	held  audit.Line // what a person has typed of a line
	ended bool
}

// inputSource says who wrote a line of input.
type inputSource bool

const (
	fromProgram inputSource = false
	fromPerson  inputSource = true
)

// HadInput reports whether the job has been sent input, which may have been commands.
func (e *Entry) HadInput() bool { return e.input.given.Load() }

// Input records data, which is part of in, before the job gets it. A person's keys are recorded as lines, each before
// its last key is sent. secret means that the terminal would not show the data. If Input fails it keeps nothing, since
// the job will not get the data.
func (e *Entry) Input(in jobs.Input, data []byte, secret bool) error {
	log := &e.input
	log.given.Store(true)
	log.mu.Lock()
	defer log.mu.Unlock()
	due, held := log.held, audit.Line{}
	if in.Person {
		due, held = log.held.Type(data, secret)
	}
	if in.Close || log.ended {
		due = audit.Line{Text: append(due.Text, held.Text...), Hidden: due.Hidden || held.Hidden}
		held = audit.Line{}
	}
	if err := e.recordLine(due, fromPerson); err != nil {
		return err
	}
	log.held = held
	if in.Person {
		return nil
	}
	return e.recordLine(audit.Line{Text: data, Hidden: secret}, fromProgram)
}

// endInput records the line that a person left unfinished.
func (e *Entry) endInput() error {
	log := &e.input
	log.mu.Lock()
	defer log.mu.Unlock()
	last := log.held
	log.held = audit.Line{}
	log.ended = true
	return e.recordLine(last, fromPerson)
}

func (e *Entry) recordLine(line audit.Line, source inputSource) error {
	if len(line.Text) == 0 {
		return nil
	}
	record := audit.Record{
		Kind: audit.KindInput, JobID: e.ID, Hidden: line.Hidden, Secrets: e.Secrets(),
		Details: map[string]any{"person": source == fromPerson},
	}
	if !line.Hidden {
		record.Input = string(line.Text)
	}
	if e.Exported != nil {
		record.Secrets = slices.Concat(audit.SecretsOf(e.Exported()), record.Secrets)
	}
	return e.log.Append(record)
}

// Signal records a signal to a job. A log that cannot be written never keeps a job from being stopped.
func (l *Log) Signal(jobID, name string) {
	if err := l.Append(audit.Record{Kind: audit.KindInput, JobID: jobID, Signal: name}); err != nil {
		slog.Error("a signal could not be recorded", "job", jobID, "error", err)
	}
}

// Intervention records what a person did to a job, which record describes. As with a signal, the log cannot stand in the way.
func (l *Log) Intervention(jobID string, record audit.Record, via string) {
	record.Kind = audit.KindInput
	record.JobID = jobID
	record.Details = map[string]any{"person": true, "via": via}
	if err := l.Append(record); err != nil {
		slog.Error("what a person did to a job could not be recorded", "job", jobID, "error", err)
	}
}
