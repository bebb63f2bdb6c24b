package shell

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"

	"bulkhead/internal/notice"
)

// MaxVariable is the kernel's limit on one variable, name included.
const MaxVariable = 128<<10 - 1

// maxVariables bounds all of a state's variables, and leaves room for arguments. Past it, every later command would
// fail to start.
const maxVariables = 1 << 20

// State is what commands have changed in their shells, and so what the next one starts from. It is safe for concurrent
// use, and its zero value is a new shell in the workspace.
type State struct {
	mu      sync.Mutex
	changed Snapshot        // its Env holds only what commands have exported, and an empty Dir means the workspace
	unset   map[string]bool // the sandbox's own variables that commands have removed
	started int             // counts the commands that have begun
}

// Over returns the state, with its variables laid over env. The caller owns the result.
func (s *State) Over(env map[string]string) Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := s.changed
	snapshot.variables = maps.Clone(s.changed.variables)
	snapshot.Env = make(map[string]string, len(env)+len(s.changed.Env))
	for name, value := range env {
		if !s.unset[name] {
			snapshot.Env[name] = value
		}
	}
	maps.Copy(snapshot.Env, s.changed.Env)
	return snapshot
}

// Chdir moves the next command, as a `cd` would. An empty dir means the workspace.
func (s *State) Chdir(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed.Dir = dir
}

// Export sets variables, as an `export` would, and returns notices for the caller.
func (s *State) Export(env map[string]string) (notices []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keepVariables(Snapshot{}, Snapshot{Env: env})
}

// Turn is one command's right to change the state.
type Turn struct {
	state  *State
	before Snapshot
	// backgroundedAt is the count of started commands when the caller first heard that this one is still running, or 0.
	// Without it, a server that ends an hour later would move the commands that have come since.
	backgroundedAt int
}

// Begin notes that a command has started from before.
func (s *State) Begin(before Snapshot) *Turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started++
	return &Turn{state: s, before: before}
}

// Background notes that the caller has stopped waiting for the command. If another command starts before this one
// ends, this one changes nothing.
func (t *Turn) Background() {
	t.state.mu.Lock()
	defer t.state.mu.Unlock()
	t.backgroundedAt = cmp.Or(t.backgroundedAt, t.state.started)
}

// End keeps the difference between how the shell began and what it wrote as it ended, so calls made side by side all
// count. It returns the shell's last state, and notices for the caller. A shell that wrote nothing changed nothing.
func (t *Turn) End(written []byte) (after Snapshot, notices []string) {
	if len(written) == 0 {
		return t.before, nil
	}
	after, ok := parseSnapshot(written, t.before)
	if !ok {
		return t.before, []string{"the shell's state was too large or could not be read, so the next command starts as this one did"}
	}
	s := t.state
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.backgroundedAt != 0 && t.backgroundedAt != s.started {
		return after, nil
	}
	notices = s.keepDir(t.before, after)
	notices = notice.Add(notices, s.keepDefinitions(t.before, after)...)
	return after, notice.Add(notices, s.keepVariables(t.before, after)...)
}

func (s *State) keepDir(before, after Snapshot) (notices []string) {
	if after.Dir == "" && s.changed.Dir == before.Dir {
		s.changed.Dir = ""
		return []string{"the current directory no longer exists, so the next command starts in the workspace"}
	}
	if after.Dir != "" && after.Dir != before.Dir {
		s.changed.Dir = after.Dir
	}
	return nil
}

func (s *State) keepDefinitions(before, after Snapshot) (notices []string) {
	if after.functions != before.functions {
		s.changed.functions, notices = unexportTooLarge(after.functions)
	}
	if after.aliases != before.aliases {
		s.changed.aliases = after.aliases
	}
	if !slices.Equal(after.options, before.options) {
		s.changed.options = after.options
	}
	if after.umask != before.umask {
		s.changed.umask = after.umask
	}
	return notices
}

// unexportTooLarge takes the output of `declare -f`, in which an exported function is followed by a line that says so.
// Such a function is a variable to the kernel, so with one that is too large no program could start.
func unexportTooLarge(functions string) (kept string, notices []string) {
	var out strings.Builder
	definedAt := map[string]int{}
	for line := range strings.Lines(functions) {
		if name, defines := strings.CutSuffix(line, " () \n"); defines {
			definedAt[name] = out.Len()
		}
		name, exports := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "declare -fx ")
		start, defined := definedAt[name]
		if exports && defined && len("BASH_FUNC_%%=")+out.Len()-start >= MaxVariable {
			notices = notice.Add(notices, "the function "+name+" is too large to stay exported")
			continue
		}
		out.WriteString(line)
	}
	return out.String(), notices
}

// keepVariables applies the difference between two sets of variables, and then drops what is too large.
func (s *State) keepVariables(before, after Snapshot) (notices []string) {
	if s.unset == nil {
		s.unset = map[string]bool{}
		s.changed.Env = map[string]string{}
		s.changed.variables = map[string]string{}
	}
	applyDifference(s.changed.variables, before.variables, after.variables)
	applyDifference(s.changed.Env, before.Env, after.Env)
	for name := range before.Env {
		if _, kept := after.Env[name]; !kept && isCommandsOwn(name) {
			s.unset[name] = true
		}
	}
	for _, name := range append(tooLarge(s.changed.Env, s.changed.variables), after.dropped...) {
		delete(s.changed.Env, name)
		delete(s.changed.variables, name)
		notices = notice.Add(notices, "the variable "+name+" is too large to last to the next command")
	}
	return notices
}

// isCommandsOwn reports whether a command could have set or removed the variable.
func isCommandsOwn(name string) bool { return syntax.ValidName(name) && !isShellsOwn(name) }

// applyDifference changes kept in the ways that after differs from before.
func applyDifference(kept, before, after map[string]string) {
	for name, value := range after {
		if old, had := before[name]; (!had || old != value) && !isShellsOwn(name) {
			kept[name] = value
		}
	}
	for name := range before {
		if _, has := after[name]; !has && isCommandsOwn(name) {
			delete(kept, name)
		}
	}
}

// tooLarge names the variables that are over the limit for one, and then the largest until the rest fit together.
func tooLarge(sets ...map[string]string) (names []string) {
	sizes := map[string]int{}
	total := 0
	for _, set := range sets {
		for name, value := range set {
			sizes[name] += len(name) + len(value)
			total += len(name) + len(value)
		}
	}
	largestFirst := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b))
	})
	for _, name := range largestFirst {
		if sizes[name] < MaxVariable && total <= maxVariables {
			break
		}
		names = append(names, name)
		total -= sizes[name]
	}
	return names
}

// States holds one State for each path at which a policy shows the workspace. Its zero value is empty.
type States struct {
	mu    sync.Mutex
	byDir map[string]*State
}

// For returns the state of the commands that see the workspace at dir.
func (s *States) For(dir string) *State {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byDir == nil {
		s.byDir = map[string]*State{}
	}
	if s.byDir[dir] == nil {
		s.byDir[dir] = &State{}
	}
	return s.byDir[dir]
}
