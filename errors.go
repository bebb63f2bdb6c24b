package bulkhead

import (
	"context"
	"fmt"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
)

// RefusedError is the error of a command that did not run, or of a sandbox that could not be opened. Its Code is stable,
// such as "no_backend" or "not_found", and its Fix says what to change.
type RefusedError struct {
	*backends.Refusal
	// Receipt is that of the refused command. It is zero if the error comes from Open.
	Receipt Receipt

	cancelled error
}

func newRefusedError(ctx context.Context, refusal *backends.Refusal, receipt Receipt) *RefusedError {
	return &RefusedError{Refusal: refusal, Receipt: receipt, cancelled: ctx.Err()}
}

// Unwrap returns the refusal, and the context's error if the context had ended.
func (e *RefusedError) Unwrap() []error {
	if e.cancelled != nil {
		return []error{e.Refusal, e.cancelled}
	}
	return []error{e.Refusal}
}

// ExitError is the error of a command that ran and did not succeed.
type ExitError struct {
	// Receipt says how the command ended, and lists what the policy denied it.
	Receipt Receipt
	// Stderr holds the start and the end of the command's stderr, if Cmd.Output ran it with no Stderr of its own.
	Stderr []byte

	cancelled error
}

// ExitCode returns the exit status, which is 128+N after signal N.
func (e *ExitError) ExitCode() int { return exitCode(e.Receipt) }

func (e *ExitError) Error() string {
	text := fmt.Sprint("exit status ", e.ExitCode())
	if reason := e.Receipt.Outcome.Reason; reason != jobs.Exit {
		text += " (" + reason + ")"
	}
	return text
}

// Unwrap returns the context's error, if that is what stopped the command.
func (e *ExitError) Unwrap() error { return e.cancelled }

func exitCode(receipt Receipt) int {
	if receipt.Outcome.ExitCode == nil {
		return -1
	}
	return *receipt.Outcome.ExitCode
}
