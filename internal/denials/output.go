package denials

import (
	"slices"
	"strings"

	"bulkhead/backends"
)

// InOutput finds the likely denials in both streams of a command.
func (x *Explainer) InOutput(c Command, stdout, stderr string) []backends.Denial {
	if !c.errorsOnStdout() {
		stdout = ""
	}
	if x.couldNotSign(stderr + stdout) { // the error names the key, which is the last thing to grant
		return []backends.Denial{{
			Kind: "login", Target: "for signing", Rule: "your git signs its commits, and your keys stay outside the sandbox",
			Fix: "--ssh-agent", Confidence: Likely,
		}}
	}
	found := Add(x.Infer(c, stderr), x.Infer(c, stdout)...)
	found = Add(found, x.inferLogin(c, stderr, stdout)...)
	if x.killedByFilter(c, stdout, stderr) {
		found = Add(found, backends.Denial{
			Kind:       "syscall",
			Rule:       "the system call filter killed a program of another architecture, such as a 32-bit one",
			Fix:        "use a 64-bit build of it, or run it with --profile host",
			Confidence: Likely,
		})
	}
	return found
}

// couldNotSign recognises git's errors for a commit or a tag that it could not sign.
func (x *Explainer) couldNotSign(output string) bool {
	failed := hasAny(output, []string{"fatal: failed to write commit object", "error: unable to sign the tag"})
	aboutKey := hasAny(output, []string{"gpg failed to sign", "Couldn't load public key", "Couldn't get agent socket", "No private key found"})
	return failed && aboutKey && !x.policy.Unconfined && !x.policy.Net.SSHAgent
}

// killedByFilter recognises SIGSYS, which the filter sends only for the system calls of another architecture.
func (x *Explainer) killedByFilter(c Command, streams ...string) bool {
	const exitOnSIGSYS = 128 + 31
	if x.policy.Unconfined {
		return false
	}
	if c.ExitCode != nil && *c.ExitCode == exitOnSIGSYS {
		return true
	}
	return slices.ContainsFunc(streams, func(text string) bool {
		return strings.Contains(text, "Bad system call") || strings.Contains(text, "signal: bad system call")
	})
}

// errorsOnStdout reports whether an error on stdout may be the command's own, and not text that it prints, such as a log.
func (c Command) errorsOnStdout() bool {
	switch {
	case c.ExitCode != nil && *c.ExitCode != 0:
		return true
	case c.ExitCode != nil && onlyPrints(c.Text):
		return false
	}
	return c.Merged || hasAny(c.Text, []string{"2>&1", "|&", "2>/dev/stdout", "2> /dev/stdout"})
}

// onlyPrints reports whether a command is one call of a program that shows files, and that fails if it cannot.
func onlyPrints(command string) bool {
	command = strings.TrimSuffix(strings.TrimSpace(command), "2>&1")
	printers := []string{"cat ", "head ", "tail ", "less ", "more ", "grep ", "rg ", "sed ", "echo ", "git log", "git show", "git diff"}
	return !strings.ContainsAny(command, ";&|\n`(") &&
		slices.ContainsFunc(printers, func(program string) bool { return strings.HasPrefix(command, program) })
}
