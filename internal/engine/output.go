package engine

import (
	"io"

	"bulkhead/internal/jobs"
	"bulkhead/internal/mask"
	"bulkhead/internal/notice"
)

// outputOptions says where a command's output goes, and what is masked on the way.
func (e *Engine) outputOptions(c *command) jobs.Options {
	options := jobs.Options{Unread: e.History != nil, Terminal: c.Terminal}
	if c.Unmasked {
		options.Unmasked = [2]io.Writer{c.Stdout, c.Stderr}
		options.Writers, options.Drained = c.entry.Outputs(nil, nil)
	} else {
		options.Writers, options.Drained = c.entry.Outputs(c.Stdout, c.Stderr)
	}
	// One command keeps no history, and the audit log takes the values out by itself.
	if !e.config.OneShot && !c.terms.Policy.ShowDotenv {
		options.Masking = &jobs.Masking{Secrets: e.Changes.SecretsMeanwhile, Masked: tellMasked}
	}
	return options
}

func tellMasked(job *jobs.Job) { notice.Tell(job, mask.Notice) }
