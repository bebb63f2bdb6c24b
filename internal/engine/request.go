package engine

import (
	"cmp"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/jobs"
	"bulkhead/internal/platform"
	"bulkhead/internal/sandboxinit/wire"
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
	// Shell, if set, runs Command as `Shell -c Command`.
	Shell string

	// Session starts the command where the last `cd` and `export` left off and, unless it has a terminal or a Shell of its
	// own, keeps its changes for the next.
	Session bool
	Cwd     string   // for this command; relative to the session's directory
	Env     []string // KEY=VALUE, for this command
	Unset   []string

	// Stdin is copied to the command, and then both are closed. OpenStdin instead leaves stdin open for Engine.Send.
	// With neither, and no terminal, stdin is /dev/null.
	Stdin     io.Reader
	OpenStdin bool
	Terminal  *jobs.Size

	// Stdout and Stderr also get the raw output. While one blocks, so does the sandbox's output.
	Stdout, Stderr io.Writer
	// Attach joins the command to the caller's own descriptors, in place of the defaults above.
	Attach *Attach

	// Detach lets the command outlive the engine, if the policy is unconfined. Otherwise it has no effect.
	Detach bool

	// Caller is how to reach a person or a model on the sender's side.
	Caller Caller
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
	words := slices.Clone(r.Argv)
	for i, word := range words {
		if word == "" || strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%") != "" {
			words[i] = quote(word)
		}
	}
	return strings.Join(words, " ")
}

func (r Request) validate() error {
	switch {
	case len(r.Argv) == 0 && strings.TrimSpace(r.Command) == "", len(r.Argv) > 0 && r.Argv[0] == "":
		return refuse("bad_argument", "give a command to run", "the command is empty")
	case len(r.Command) > MaxCommand:
		return refuse("too_large", "write it to a file in parts, and run the file", "the command is over 1 MiB")
	case strings.ContainsRune(strings.Join(slices.Concat([]string{r.Command, r.Cwd, r.Shell}, r.Argv, r.Env), ""), 0):
		return refuse("bad_argument", `write it as $'\0' or with printf`, "a command, directory or variable holds a NUL byte")
	case r.Timeout < 0:
		return refuse("bad_argument", "give a timeout above zero", "the timeout is negative")
	}
	for _, entry := range r.Env {
		if strings.Index(entry, "=") < 1 || len(entry) > maxVariable {
			return refuse("bad_argument", "write it as KEY=VALUE, in under 128 KiB", "%.60q is not a variable", entry)
		}
	}
	if r.Terminal != nil && r.Attach == nil {
		return jobs.CheckSize(*r.Terminal)
	}
	return nil
}

// prepared is a request worked out for one sandbox.
type prepared struct {
	start wire.Start
	state shellState
	// script is what a gated process reads before anything else.
	script  string
	session *session // nil if the command cannot change one
}

func (e *Engine) describe(b *box, r Request) prepared {
	l := prepared{state: shellState{env: maps.Clone(b.env.pipes)}}
	if r.Terminal != nil && (r.Attach == nil || !r.Attach.Plain) {
		l.state.env, l.start.Size = maps.Clone(b.env.terminal), *r.Terminal
		if r.Attach == nil {
			l.state.env["TERM"] = "xterm-256color"
		}
	}
	if r.Session {
		l.session = e.session(b.policy.Dir())
		l.state.cwd = l.session.apply(l.state.env)
		if b.lane.narrowed { // or it could set a variable, such as PATH, that has a wider command run its code
			l.session = nil
		}
	}
	l.state.cwd = startDir(b.policy, cmp.Or(l.state.cwd, b.policy.Dir()), r.Cwd, l.state.env[platform.HomeVariable()])
	for _, entry := range r.Env {
		name, value, _ := strings.Cut(entry, "=")
		l.state.env[platform.Variable(name)] = value
	}
	for _, name := range r.Unset {
		delete(l.state.env, platform.Variable(name))
	}
	if r.Session || l.state.env["PWD"] != "" {
		l.state.env["PWD"] = l.state.cwd
	}
	l.start.Dir, l.start.Detach = []byte(l.state.cwd), b.detached

	switch {
	case len(r.Argv) > 0:
		l.start.Argv = r.Argv
	case r.Session && r.Terminal == nil && r.Shell == "" && !platform.Windows:
		l.start.Argv, l.start.Gated, l.start.State = []string{"", "-c", gatedShell}, true, true
	default:
		l.start.Argv = []string{r.Shell, "-c", "--", r.Command}
		if r.Shell != "" { // not every shell takes the --
			l.start.Argv = []string{r.Shell, "-c", r.Command}
		}
	}
	if b.limiter != nil && !l.start.Gated {
		l.hold()
	}
	env := l.state.env
	if l.start.Gated {
		env = l.withhold()
	}
	l.start.Env = flatten(env)
	r.connect(&l.start, b.report.Stdin)
	return l
}

// startDir works out the directory as commands see it. It is only ever entered inside the sandbox, so it grants nothing.
func startDir(p policy.Policy, current, asked, home string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(asked)+"/", "~/"); ok {
		return filepath.Join(home, rest)
	}
	if !filepath.IsAbs(asked) {
		return filepath.Join(current, asked)
	}
	if asked = filepath.Clean(asked); policy.Beneath(asked, p.Workspace) {
		return filepath.Join(p.Dir(), asked[len(p.Workspace):])
	}
	return asked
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
		start.Size, start.Plain = *r.Terminal, a.Plain
	}
}
