package backends

import (
	"strings"
	"time"

	"bulkhead/policy"
)

// ReceiptVersion is the version of the receipt format that this release writes.
const ReceiptVersion = 1

// Receipt records the isolation that was in force for one command, and how the command ended. Refusals get one too.
type Receipt struct {
	Version      int                         `json:"version"`
	ID           string                      `json:"id"`
	Backend      string                      `json:"backend"` // empty when no sandbox was opened
	Profile      string                      `json:"profile"`
	PolicyDigest string                      `json:"policy_digest"`
	Enforced     map[policy.Guarantee]string `json:"enforced"` // guarantee to mechanism
	Missing      map[policy.Guarantee]string `json:"missing"`  // guarantee to reason

	// Network is "none", "allow-list" or "open".
	Network string `json:"network,omitempty"`
	// Image is the digest of the root filesystem, if that was an image.
	Image string `json:"image_digest,omitempty"`

	Command   string    `json:"command"`
	Workspace string    `json:"workspace"`
	Cwd       string    `json:"cwd,omitempty"`
	Started   time.Time `json:"started_at"`
	Ended     time.Time `json:"ended_at,omitzero"`
	Outcome   Outcome   `json:"outcome"`
	Usage     Usage     `json:"usage,omitzero"`
	// Approval is set if a person let the command run, and Evaluation if a model judged it.
	Approval   *Approval   `json:"approval,omitempty"`
	Evaluation *Evaluation `json:"evaluation,omitempty"`
	// The hosts, as HOST:PORT, that the sandbox asked for while the command ran.
	HostsReached []string `json:"hosts_reached,omitempty"`
	HostsRefused []string `json:"hosts_refused,omitempty"`
	// CredentialsUsed names each credential that was used while the command ran, and where.
	CredentialsUsed []CredentialUse `json:"credentials_used,omitempty"`
	Denials         []Denial        `json:"denials,omitempty"`
	// Repaired are the protected paths, relative to the workspace, that were put back as the host had them while the command
	// ran. What had been written there is a pending change.
	Repaired []string `json:"repaired,omitempty"`
	// AttestedBy names the server on whose word the receipt rests, for a command that ran on another machine.
	AttestedBy string `json:"attested_by,omitempty"`
	// Notices tell of what Bulkhead saw or did while the command ran, such as restoring a protection.
	Notices []string `json:"notices,omitempty"`
}

// CredentialUse says that a credential was used. It never holds the value.
type CredentialUse struct {
	// Name is the credential's variable, or "ssh-agent" or "gpg-agent".
	Name string `json:"name"`
	// Host is where the value was sent, as HOST:PORT.
	Host string `json:"host,omitempty"`
	// SignedWith identifies the key with which an agent was asked to sign.
	SignedWith string `json:"signed_with,omitempty"`
}

func (u CredentialUse) String() string {
	if u.Host == "" {
		return u.Name + " with " + u.SignedWith
	}
	return u.Name + " at " + u.Host
}

// Outcome is how a command ended, or why it did not start.
type Outcome struct {
	Status   string   `json:"status"`              // running, exited or refused
	ExitCode *int     `json:"exit_code,omitempty"` // 128+N after signal N
	Signal   string   `json:"signal,omitempty"`
	Reason   string   `json:"reason,omitempty"` // exit, signal, timeout, cancelled, killed, idle or oom
	Refusal  *Refusal `json:"refusal,omitempty"`
}

// Usage is what a command consumed.
type Usage struct {
	CPUMillis  int64 `json:"cpu_ms"`
	PeakMemory int64 `json:"peak_memory_bytes"`
	// Source is "cgroup" for figures over the whole tree, or "rusage" for the children that the command waited for and
	// the peak of the largest.
	Source string `json:"source"`
}

// Approval says how a person let a command run.
type Approval struct {
	ID  string    `json:"id"`
	Via string    `json:"via"` // elicitation, viewer or terminal
	At  time.Time `json:"at"`
}

// Evaluation is a model's verdict on a command. Its text is the model's own.
type Evaluation struct {
	Verdict      string   `json:"verdict"` // allow, deny, user_confirm or ai_assistant_confirm
	Reasoning    string   `json:"reasoning"`
	Alternatives []string `json:"alternatives,omitempty"`
	ModelUsed    bool     `json:"model_used"` // false for a plainly safe command in fast mode
}

// Denial is something that the policy kept a command from doing.
type Denial struct {
	Kind   string `json:"kind"` // read, write, connect, login, syscall, memory, pids or file_size
	Target string `json:"target,omitempty"`
	Rule   string `json:"rule"`
	Fix    string `json:"fix,omitempty"` // what the operator would change to allow it
	// Allow is the whole `bulkhead allow` command with which a person would make that change, if there is one.
	Allow string `json:"allow,omitempty"`
	// Confidence is "confirmed" for what Bulkhead saw itself, and "likely" for what it inferred from the output.
	Confidence string `json:"confidence"`
}

func (d Denial) String() string {
	text := strings.TrimSpace(d.Kind+" "+d.Target) + " (" + d.Confidence + "): " + d.Rule
	if d.Fix != "" {
		text += ". To allow it: " + d.Fix
	}
	if d.Allow != "" {
		text += ", or `" + d.Allow + "`"
	}
	return text
}

// MissingNames lists the guarantees that were not in force, in the usual order.
func (r Receipt) MissingNames() []policy.Guarantee {
	return append([]policy.Guarantee{}, Report{Enforced: r.Enforced}.Lacks(policy.Guarantees())...)
}
