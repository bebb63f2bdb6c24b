package shell

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/policy"
)

// terminal runs commands one after another in real shells, as the engine does, but with no sandbox.
type terminal struct {
	t       *testing.T
	shell   string
	policy  policy.Policy
	env     map[string]string
	state   State
	notices []string
	status  int
}

func newTerminal(t *testing.T, shell string) *terminal {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	env := map[string]string{"PATH": os.Getenv("PATH"), "HOME": dir, "LANG": "C.UTF-8"}
	return &terminal{t: t, shell: shell, policy: policy.Policy{Workspace: dir}, env: env}
}

// start runs a gated process with a script, and returns its output.
func (term *terminal) start(launch Launch, script string) string {
	term.t.Helper()
	gate, opener, err := os.Pipe()
	if err != nil {
		term.t.Fatal(err)
	}
	defer gate.Close()
	go func() {
		_, _ = opener.WriteString(script)
		_ = opener.Close()
	}()
	cmd := exec.Command(term.shell, launch.Start.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = string(launch.Start.Dir), launch.Start.Env, []*os.File{gate}
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		term.t.Fatal(err)
	}
	term.status = cmd.ProcessState.ExitCode()
	return strings.TrimSuffix(string(out), "\n")
}

func (term *terminal) run(text string) string {
	term.t.Helper()
	launch := Prepare(term.policy, term.env, Command{Text: text, State: &term.state})
	statePath := filepath.Join(term.t.TempDir(), "state")
	turn := term.state.Begin(launch.Before)
	out := term.start(launch, launch.Script(statePath))
	written, _ := os.ReadFile(statePath)
	const initReads = 2 << 20
	_, term.notices = turn.End(written[:min(len(written), initReads)])
	return out
}

func TestWhatLastsToTheNextCommand(t *testing.T) {
	for name, c := range map[string]struct{ first, second, want string }{
		"directory":             {"mkdir sub && cd sub", `basename "$PWD"`, "sub"},
		"export":                {"export A=1", "printenv A", "1"},
		"unset":                 {"unset LANG", "echo ${LANG-gone}", "gone"},
		"variable":              {"A='x y'", `echo "$A"; printenv A`, "x y"},
		"arrays":                {"a=(1 'b c'); declare -A m=([a.b/c]=$'x\\ny')", `echo "${a[1]}${m[a.b/c]}"`, "b cx\ny"},
		"read-only":             {"readonly A=1", "readonly A=2; echo $A", "2"},
		"function":              {"greet() { echo hello $1; }", "greet you", "hello you"},
		"function in a pipe":    {"greet() { echo hello; }", "echo $(greet | cat)", "hello"},
		"exported function":     {"greet() { echo hello; }; export -f greet", "bash -c greet", "hello"},
		"here document":         {"f() { cat <<E\n}\nE\n}", "f", "}"},
		"function with extglob": {"shopt -s extglob\nf() { case a in @(a|b)) echo yes;; esac; }", "f", "yes"},
		"overridden cd":         {"cd() { echo mine; }; printf() { :; }; export A=1", "cd /; echo $A", "mine\n1"},
		"alias":                 {"alias hi='echo hello'", "hi you", "hello you"},
		"pipefail":              {"set -o pipefail", "false | true; echo $?", "1"},
		"shopt":                 {"shopt -s nullglob", "echo a nothing*", "a"},
		"umask":                 {"umask 027", "sh -c umask", "0027"},
		"not errexit or xtrace": {"set -ex", "false; echo on", "on"},
		"own trap":              {"trap 'echo bye' EXIT; export A=1", "echo $A", "1"},
		"own trap and exit":     {"trap 'echo bye' EXIT; cd /; export A=1; exit 3", "echo $A $PWD", "1 /"},
		"own trap and errexit":  {"set -e; trap 'echo bye' EXIT; cd /; export A=1; false; A=2", "echo $A $PWD", "1 /"},
		"trap removed":          {"trap - EXIT; export A=1; f() { exit; }; f", "echo $A", "1"},
		"exit in a subshell":    {"trap : INT; (export A=1; exit 2); B=2", "echo ${A-none} $B", "none 2"},
		"allexport":             {"set -a; A=1; trap : EXIT", "B=2; env | grep -i -e bulkhead -e '^[AB]=' | sort", "A=1\nB=2"},
		"none of ours":          {"trap : INT; f() { :; }", "f; declare -F | grep -c ' f$'", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			term := newTerminal(t, "bash")
			term.run(c.first)
			// Neither kind of command in between may lose it.
			term.run("true")
			term.run("between=1")
			if got := term.run(c.second); got != c.want || term.notices != nil {
				t.Errorf("got %q with the notices %q, want %q", got, term.notices, c.want)
			}
			if functions := term.state.Over(nil).functions; strings.Contains(functions, ownPrefix) {
				t.Errorf("our own functions were kept: %s", functions)
			}
		})
	}
}

func TestAnActivationCanBeUndone(t *testing.T) {
	term := newTerminal(t, "bash")
	term.run(`old=$PATH; PATH=/venv:$PATH; deactivate() { PATH=$old; unset old; unset -f deactivate; }`)
	if got := term.run(`echo "${PATH%%:*}"`); got != "/venv" {
		t.Errorf("PATH begins with %q", got)
	}
	term.run("deactivate")
	if got := term.run(`echo "$PATH${old-}"; declare -F deactivate`); got != os.Getenv("PATH") {
		t.Errorf("got %q", got)
	}
}

func TestStatusAndOutputAreTheCommandsOwn(t *testing.T) {
	for _, text := range []string{
		"trap 'echo bye $?' EXIT; exit 3", "trap 'echo bye $?' EXIT; false; exit", "trap 'echo bye $?' EXIT; (exit 4)",
		"set -e; trap 'echo bye $?' EXIT; false; echo no", "trap 'exit 7' EXIT; exit 1", "set -u; A=1; echo $#", "sh -c 'exit 5'",
	} {
		direct := exec.Command("bash", "-c", text)
		want, _ := direct.CombinedOutput()
		term := newTerminal(t, "bash")
		if got := term.run(text); got != strings.TrimSuffix(string(want), "\n") || term.status != direct.ProcessState.ExitCode() {
			t.Errorf("%s: got %q and %d, want %q and %d", text, got, term.status, want, direct.ProcessState.ExitCode())
		}
	}
}

func TestOnlyTheVariableThatIsTooLargeIsDropped(t *testing.T) {
	for _, size := range []string{"200000", "1100000", "3000000"} {
		term := newTerminal(t, "bash")
		term.run("export BIG=small")
		term.run(`printf -v big %` + size + `s ''; export A=1 B=1 BIG=$big Z=1; unset big`)
		if want := []string{"the variable BIG is too large to last to the next command"}; !slices.Equal(term.notices, want) {
			t.Errorf("%s bytes: got the notices %q", size, term.notices)
		}
		if got := term.run("echo $A$B$Z${BIG-gone}"); got != "111gone" {
			t.Errorf("%s bytes: got %.40q", size, got)
		}
	}
}

func TestSmallVariablesOutlastManyLargeOnes(t *testing.T) {
	term := newTerminal(t, "bash")
	term.run(`for i in {1..30}; do printf -v V$i %100000s ''; export V$i; done; export A=1; cd /`)
	if !slices.Contains(term.notices, "the variable V1 is too large to last to the next command") {
		t.Errorf("got the notices %q", term.notices)
	}
	if got := term.run("echo $A$PWD${V1-gone}"); got != "1/gone" {
		t.Errorf("got %.40q", got)
	}
}

func TestAHugeExportedFunctionDoesNotKeepProgramsFromStarting(t *testing.T) {
	term := newTerminal(t, "bash")
	term.run(`printf -v text %0200000d 0; eval "huge() { : $text; echo huge; }"; unset text; small() { echo small; }; export -f huge small`)
	if want := []string{"the function huge is too large to stay exported"}; !slices.Equal(term.notices, want) {
		t.Errorf("got the notices %q", term.notices)
	}
	if got := term.run(`echo $(huge) $(bash -c small)`); got != "huge small" {
		t.Errorf("got %.80q", got)
	}
}

func TestValuesLastAsEachShellWritesThem(t *testing.T) {
	for _, shell := range []string{"bash", "sh"} {
		for _, value := range []string{"", "plain", "a b\tc\n", `'"\$HOME $(id) ` + "`id`", "~/x", "*", "é世\x01\x1b", "a\\\nb", "a$"} {
			term := newTerminal(t, shell)
			term.run("cd /; export X=" + Quote(value))
			if state := term.state.Over(nil); state.Dir != "/" || state.Env["X"] != value || term.notices != nil {
				t.Errorf("%s kept %q as %q in %q, with the notices %q", shell, value, state.Env["X"], state.Dir, term.notices)
			}
		}
	}
}

func TestARemovedDirectoryIsLeft(t *testing.T) {
	term := newTerminal(t, "bash")
	term.run("mkdir sub; cd sub; export A=1")
	term.run("rmdir ../sub")
	if len(term.notices) != 1 {
		t.Errorf("got the notices %q", term.notices)
	}
	if got := term.run("echo $A; pwd"); got != "1\n"+term.policy.Workspace {
		t.Errorf("got %q", got)
	}
}

func TestAJobThatWasLeftBehindChangesNothing(t *testing.T) {
	var state State
	before := Snapshot{Dir: "/old"}
	written := func(dir string) []byte { return []byte(dir + strings.Repeat("\x00", sectionCount)) }
	left := state.Begin(before)
	left.Background()
	state.Begin(before).End(written("/second"))
	left.End(written("/first"))
	if got := state.Over(nil).Dir; got != "/second" {
		t.Errorf("the next command starts in %q", got)
	}
}

func TestSelfContainedText(t *testing.T) {
	defines := func(name string) bool { return name == "nvm" }
	for text, want := range map[string]bool{
		"true": true, "A=1 go test ./... 2>&1 | tail -n 5": true, `[ -f "$HOME/x" ] && echo "$(date)"`: true,
		"cd x": false, "A=1": false, "echo ${A:=1}": false, "echo $((i++))": false, "for i in 1; do :; done": false,
		"echo $(nvm ls)": false, `\cd x`: false, "$run x": false, "f() { :; }": false, "cat {fd}<x": false, "export A": false, "(": false,
	} {
		if got := isSelfContained(text, defines); got != want {
			t.Errorf("%s: got %t", text, got)
		}
	}
}

func TestNothingRunsBeforeTheGateOpens(t *testing.T) {
	term := newTerminal(t, "bash")
	if err := os.WriteFile(term.env["HOME"]+"/.bashrc", []byte("echo bashrc\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	term.env["SSH_CLIENT"] = "kept"
	term.env["BASH_FUNC_.%%"] = `() { echo function; builtin . "$@"; }`
	launch := Prepare(term.policy, term.env, Command{Argv: []string{"printenv", "SSH_CLIENT"}, Held: true})

	control := launch
	control.Start.Env = Flatten(term.env)
	if got := term.start(control, ""); !strings.Contains(got, "function") {
		t.Errorf("the control, with nothing withheld, printed %q", got)
	}
	if got := term.start(launch, ""); got != "" {
		t.Errorf("behind a gate that was only closed: %q", got)
	}
	if got := term.start(launch, launch.Script("")); got != "kept" {
		t.Errorf("behind an opened gate: %q", got)
	}
}

// The state comes from inside the sandbox.
func FuzzSnapshot(f *testing.F) {
	for _, variables := range []string{`declare -x A="1"`, "export A='b'\nexport B", `export A=$'\x41'`, `export A="$(id)"`, "export A=~", `declare -a b=([0]="1")`} {
		f.Add([]byte("/project\n\x00" + variables + "\n\x00\x00\x00pipefail\x00a\x00b\x00\x000022\n\x00"))
	}
	f.Fuzz(func(t *testing.T, written []byte) {
		state, ok := parseSnapshot(written, Snapshot{})
		if ok && state.Dir != "" && !filepath.IsAbs(state.Dir) {
			t.Errorf("%q gave the directory %q", written, state.Dir)
		}
		if all := strings.Join(Flatten(state.Env), ""); strings.Contains(all, "\x00") || len(all) > 4*len(written) {
			t.Errorf("%q gave the variables %q", written, state.Env)
		}
	})
}
