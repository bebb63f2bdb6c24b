// Package audit keeps a tamper-evident record of what ran, and under what isolation.
//
// A log is a directory of JSON-lines files that hold one hash chain, shared by every process
// that opens it. Write with [Open] and [Log.Append]. Read with [Verify], [Scan], [Recent],
// [Export] and [Report], which stream and are safe beside live writers.
package audit

import (
	"encoding/json"
	"time"

	"bulkhead/backends"
)

// Kind says what a record is about.
type Kind string

// The kinds of record.
const (
	KindStart    Kind = "start"    // a command is about to run
	KindExit     Kind = "exit"     // it ended
	KindRefusal  Kind = "refusal"  // it was not allowed to run
	KindApproval Kind = "approval" // a person or an evaluator gave a verdict
	KindInput    Kind = "input"    // text, keys or a signal went to a running job
	KindConfig   Kind = "config"   // the configuration changed, or the log was replaced
	KindNetwork  Kind = "network"  // hosts were reached or refused
	KindCall     Kind = "call"     // an agent in a sandbox said that it was about to use a tool
)

// The risk levels.
const (
	RiskLow    = "low"
	RiskMedium = "medium"
	RiskHigh   = "high"
)

// Record is one event. It has no place for the environment, on purpose.
//
// Readers never join records, so an exit or refusal should repeat the command, user, session,
// risk and flags.
type Record struct {
	// Seq and Time are set by Append.
	Seq  uint64    `json:"seq,omitempty"`
	Time time.Time `json:"time,omitzero"`

	Kind      Kind   `json:"kind"`
	JobID     string `json:"job_id,omitempty"`
	Session   string `json:"session,omitempty"`
	User      string `json:"user,omitempty"`
	Command   string `json:"command,omitempty"`
	Dir       string `json:"dir,omitempty"`
	Workspace string `json:"workspace,omitempty"`
	Purpose   string `json:"purpose,omitempty"`

	Risk          string `json:"risk,omitempty"`
	Category      string `json:"category,omitempty"` // such as "version-control"
	Privileged    bool   `json:"privileged,omitempty"`
	Destructive   bool   `json:"destructive,omitempty"`
	Network       bool   `json:"network,omitempty"`
	ModifiesFiles bool   `json:"modifies_files,omitempty"`

	Backend      string          `json:"backend,omitempty"`
	Profile      string          `json:"profile,omitempty"`
	PolicyDigest string          `json:"policy_digest,omitempty"`
	Receipt      json.RawMessage `json:"receipt,omitempty"`

	ExitCode   *int   `json:"exit_code,omitempty"`
	Signal     string `json:"signal,omitempty"`
	Reason     string `json:"reason,omitempty"` // why it ended, or why it was refused
	Code       string `json:"code,omitempty"`   // of a refusal
	DurationMS int64  `json:"duration_ms,omitempty"`
	Stdout     string `json:"stdout,omitempty"`
	Stderr     string `json:"stderr,omitempty"`
	// Unseen counts the bytes that the caller left out of the middle of Stdout and of Stderr.
	Unseen [2]int64 `json:"-"`

	Input string `json:"input,omitempty"`
	// Hidden marks input typed with echo off. Its text is not stored.
	Hidden bool `json:"hidden,omitempty"`

	HostsReached []string `json:"hosts_reached,omitempty"`
	HostsRefused []string `json:"hosts_refused,omitempty"`
	// CredentialsUsed names credentials, and has none of their values.
	CredentialsUsed []backends.CredentialUse `json:"credentials_used,omitempty"`
	Details         map[string]any           `json:"details,omitempty"`

	// Secrets are values to redact from this record, beside those in Options. They are not stored.
	Secrets []string `json:"-"`
}

// Succeeded reports whether r is the end of a command that exited with status 0.
func (r Record) Succeeded() bool {
	return r.Kind == KindExit && r.ExitCode != nil && *r.ExitCode == 0 && r.Signal == ""
}

func (k Kind) valid() bool {
	switch k {
	case KindStart, KindExit, KindRefusal, KindApproval, KindInput, KindConfig, KindNetwork, KindCall:
		return true
	}
	return false
}

func parseRecord(line []byte) (Record, error) {
	var r Record
	if json.Unmarshal(line, &r) != nil || !r.Kind.valid() {
		return Record{}, errMalformed
	}
	return r, nil
}
