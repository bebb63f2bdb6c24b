package engine

import (
	"cmp"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/jobs"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/internal/shell"
	"bulkhead/policy"
)

// MaxCommand is the longest command text.
const MaxCommand = 1 << 20

// Request is a command to run. Nothing in it can widen the policy.
type Request struct {
	// ID names the job and its receipt. It is made up if empty.
	ID string
	// Command is text for the sandbox's shell: bash, or else sh. Argv, a program and its arguments, may be given instead.
	Command string
	Argv    []string
	// Label, if set, is what the receipt shows in place of Argv, where a front end has added to what the person typed.
	Label string
	// Shell, if set, runs Command as `Shell -c Command`.
	Shell string

	// Stateful starts the command from the shell's state, as earlier commands left it. Unless the command has a terminal
	// or a Shell of its own, what it changes there lasts to the next.
	Stateful bool
	Cwd      string   // for this command; relative to the shell's directory
	Env      []string // KEY=VALUE, for this command
	Unset    []string

	// Stdin is copied to the command, and then both are closed. OpenStdin instead leaves stdin open for Engine.Send.
	// With neither, and no terminal, stdin is /dev/null.
	Stdin     io.Reader
	OpenStdin bool
	Terminal  *jobs.Size

	// Stdout and Stderr also get the output. While one blocks, so does the sandbox's output. Unmasked says that they are
	// a program's or a terminal's, which must get the values of .env files as they are.
	Stdout, Stderr io.Writer
	Unmasked       bool
	// Attach joins the command to the caller's own descriptors, in place of the defaults above.
	Attach *Attach

	// Detach lets the command outlive the engine, if the policy is unconfined. Otherwise it has no effect.
	Detach bool

	// Caller is how to reach a person or a model on the sender's side.
	Caller authorize.Caller
	// Rules are judged as well as the policy's. ForceConfirm has a person asked even if nothing else would.
	Rules        *policy.Rules
	ForceConfirm bool

	Timeout time.Duration // the policy's, if that is shorter
	Profile string        // a narrower built-in profile
	Purpose string
	Labels  map[string]string // kept in history, for the front end
}

// Attach says how each of the caller's descriptors is to look to the command.
type Attach struct {
	// StdinPipe is the caller's stdin, if that is a pipe. Where it cannot be handed over, Request.Stdin is copied.
	StdinPipe *os.File
	// These are the terminal of Request.Terminal.
	StdinTerminal, StdoutTerminal, StderrTerminal bool
	// Merged means that stdout and stderr are one file, so their order must be kept.
	Merged bool
	// Plain means that the caller's terminal is not in raw mode, and so is no keyboard for the command.
	Plain bool
}

// Text is the command as a person would type it.
func (r Request) Text() string {
	if len(r.Argv) == 0 {
		return r.Command
	}
	return cmp.Or(r.Label, shell.Join(r.Argv))
}

func (r Request) validate() error {
	allText := strings.Join(slices.Concat([]string{r.Command, r.Cwd, r.Shell}, r.Argv, r.Env), "")
	switch {
	case len(r.Argv) == 0 && strings.TrimSpace(r.Command) == "", len(r.Argv) > 0 && r.Argv[0] == "":
		return backends.Refuse("bad_argument", "give a command to run", "the command is empty")
	case len(r.Command) > MaxCommand:
		return backends.Refuse("too_large", "write it to a file in parts, and run the file", "the command is over 1 MiB")
	case strings.ContainsRune(allText, 0):
		return backends.Refuse("bad_argument", `write it as $'\0' or with printf`, "a command, directory or variable holds a NUL byte")
	case r.Timeout < 0:
		return backends.Refuse("bad_argument", "give a timeout above zero", "the timeout is negative")
	}
	for _, entry := range r.Env {
		if strings.Index(entry, "=") < 1 || len(entry) > shell.MaxVariable {
			return backends.Refuse("bad_argument", "write it as KEY=VALUE, in under 128 KiB", "%.60q is not a variable", entry)
		}
	}
	if r.Terminal != nil && r.Attach == nil {
		return jobs.CheckSize(*r.Terminal)
	}
	return nil
}

// stdinText returns the request's stdin if that is text, which unlike a stream is known before the command starts.
func (r Request) stdinText() string {
	reader, ok := r.Stdin.(*strings.Reader)
	if !ok {
		return ""
	}
	var text strings.Builder
	_, _ = io.Copy(&text, io.NewSectionReader(reader, 0, reader.Size())) // neither side can fail
	return text.String()
}

// toJudge returns what of the request is judged before it may run.
func (r Request) toJudge() authorize.Command {
	takesInput := r.Stdin != nil || r.OpenStdin || r.Terminal != nil
	return authorize.Command{
		Text: r.Command, Shell: r.Shell, Argv: r.Argv, Env: r.Env, Dir: r.Cwd,
		Stdin: r.stdinText(), UnseenInput: takesInput && r.Attach == nil, // when attached, the input is the person's own
		Purpose: r.Purpose, Rules: r.Rules, ForceConfirm: r.ForceConfirm, Caller: r.Caller,
	}
}

// needs returns what the request needs of its sandbox.
func (r Request) needs() sandbox.Needs {
	needs := sandbox.Needs{Detach: r.Detach}
	if r.Attach != nil {
		needs.Stdin = r.Attach.StdinPipe
	}
	return needs
}

// prepare works a request out for one sandbox. state is nil unless the request starts from one.
func prepare(s *sandbox.Sandbox, r Request, state *shell.State) shell.Launch {
	terms := s.Terms()
	env := terms.Env.Pipes
	if r.Terminal != nil && r.Attach == nil {
		env = maps.Clone(terms.Env.Terminal)
		env["TERM"] = "xterm-256color" // what the job's own screen understands
	} else if r.Terminal != nil && !r.Attach.Plain {
		env = terms.Env.Terminal
	}
	launch := shell.Prepare(terms.Policy, env, shell.Command{
		Text: r.Command, Shell: r.Shell, Argv: r.Argv, Dir: r.Cwd, Env: r.Env, Unset: r.Unset,
		State: state, Terminal: r.Terminal != nil, Held: s.Limited(),
	})
	launch.Start.Detach = s.Detached()
	r.connect(&launch.Start, terms.Report.Stdin)
	return launch
}

// connect chooses the process's standard descriptors.
func (r Request) connect(start *wire.Start, holdsStdin bool) {
	terminal := r.Terminal != nil
	a := cmp.Or(r.Attach, &Attach{StdinTerminal: terminal, StdoutTerminal: terminal, StderrTerminal: terminal})
	switch {
	case a.StdinTerminal:
		start.Stdin = wire.Terminal
	case a.StdinPipe != nil && holdsStdin:
		start.Stdin = wire.Inherited
	case r.Stdin == nil && !r.OpenStdin:
		start.Stdin = wire.Null
	}
	if a.StdoutTerminal {
		start.Stdout = wire.Terminal
	}
	if a.StderrTerminal {
		start.Stderr = wire.Terminal
	} else if a.Merged {
		start.Stderr = wire.Merged
	}
	if terminal {
		start.Size = *r.Terminal
		start.Plain = a.Plain
	}
}
