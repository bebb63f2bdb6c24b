package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"bulkhead/internal/config"
	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// machine is a home directory with a project in it, and an environment that names nothing else.
type machine struct {
	t    *testing.T
	dirs config.Dirs
	p    policy.Policy
}

func newMachine(t *testing.T) *machine {
	home := filepath.Join(mounts.RealPath(t.TempDir()), "odd [home]")
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		t.Setenv(name, "")
	}
	t.Setenv("HOME", home)
	m := &machine{t: t}
	m.dirs, _ = config.FindDirs()
	m.p, _ = profiles.Builtin(profiles.Default)
	m.p.Workspace = filepath.Dir(m.write("project/file", ""))
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) path(name string) string { return filepath.Join(m.dirs.Home, name) }

func (m *machine) write(name, text string) string {
	m.must(errors.Join(os.MkdirAll(filepath.Dir(m.path(name)), 0o755), os.WriteFile(m.path(name), []byte(text), 0o644)))
	return m.path(name)
}

func (m *machine) prepare() Setup {
	s := Resolve(m.p, m.dirs)
	m.must(s.Prepare())
	return s
}

// expect checks what commands may do to paths in the home: "nothing", "read" or "write".
func (m *machine) expect(want string, names ...string) {
	m.t.Helper()
	p := m.prepare().Policy
	grants, err := mounts.Grants(p)
	m.must(err)
	for _, name := range names {
		holder, held := grants.Holder(m.path(name))
		ruled := func(patterns []string) bool {
			return slices.ContainsFunc(patterns, func(pattern string) bool {
				return mounts.Rule{Pattern: pattern}.Covers(m.path(name)) && strings.HasPrefix(pattern, mounts.Quote(holder.Source))
			})
		}
		got := "write"
		if !held || ruled(p.Hidden) {
			got = "nothing"
		} else if !holder.Writable || ruled(p.ReadOnly) {
			got = "read"
		}
		if got != want {
			m.t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestFindRefusesTooWideADefault(t *testing.T) {
	m := newMachine(t)
	for _, dir := range []string{"/", m.dirs.Home, filepath.Dir(m.dirs.Home)} {
		t.Chdir(dir)
		if _, err := Find("", false, m.dirs); err == nil || !strings.Contains(err.Error(), "--workspace") {
			t.Errorf("%s: %v", dir, err)
		}
		if got, err := Find(".", false, m.dirs); got != dir {
			t.Errorf("%s, named: %v", dir, err)
		}
	}
	m.must(os.Symlink("project", m.path("link")))
	for name, want := range map[string]string{"~/link": m.p.Workspace, "~/absent": "", "~/project/file": ""} {
		if got, err := Find(name, false, m.dirs); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: %s, %v", name, got, err)
		}
	}
}

func TestPathsStartAtTheHomeOrTheWorkspace(t *testing.T) {
	m := newMachine(t)
	for _, name := range []string{"data/key", "out/file", "project/.vscode/tasks.json"} {
		m.write(name, "")
	}
	m.p.Read, m.p.Write, m.p.Hidden = []string{"~/data"}, []string{"../out/", ".vscode"}, []string{"~/data/k*", "./.env"}
	m.expect("nothing", "data/key", "project/.env", "other")
	m.expect("read", "data/table", "project/.idea", "project/.git/config", "project/.git/hooks/pre-commit")
	m.expect("write", "out/file", "project/file", "project/.vscode/tasks.json")
}

func TestToolchainsAreReadableAndTheirCredentialsAreNot(t *testing.T) {
	m := newMachine(t)
	tools := []string{".cargo/bin/cargo", ".cargo/registry/cache/a.crate", ".rustup/settings.toml", "go/pkg/mod/a", "tool/bin/tool", "tool/lib/tool.so", "certs/ca.pem"}
	private := []string{".cargo/credentials.toml", ".npmrc", "tool/token", "certs/key.pem", ".local/share/keyrings/login"}
	for _, name := range slices.Concat(tools, private) {
		m.write(name, "")
	}
	t.Setenv("PATH", strings.Join([]string{m.path("tool/bin"), m.path(".local/bin"), m.dirs.Home, "/", ".", ""}, ":"))
	t.Setenv("JAVA_HOME", m.dirs.Home)
	t.Setenv("SSL_CERT_FILE", m.path("certs/ca.pem"))
	m.expect("read", tools...)
	m.expect("nothing", private...)
	m.p.Hidden = []string{"~/.cargo"}
	m.expect("nothing", tools[:2]...)
	m.p.Toolchains = false
	m.expect("nothing", tools...)
}

func TestSettingsCarryOverUnlessTheyLookSecret(t *testing.T) {
	m := newMachine(t)
	for text, carried := range map[string]bool{
		"registry=https://mock.test/@scope\n": true, "//mock.test/:_authToken=dummy\n": false, "registry=https://user:dummy@mock.test/\n": false,
	} {
		m.write(".npmrc", text)
		m.must(os.RemoveAll(m.dirs.Cache))
		if got := readSmall(m.prepare().Policy.Env["HOME"] + "/.npmrc"); (got == text) != carried {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestWhatAnyOfGitsConfigsNamesIsProtected(t *testing.T) {
	m := newMachine(t)
	m.write(".gitconfig", "[include]\npath = loop\n[includeIf \"onbranch:later\"]\npath = later")
	m.write("loop", "[include]\npath = loop\n[core]\nhooksPath = .husky/_")
	m.write("later", "[core]\nfsmonitor = sh tools/monitor.sh\n[alias]\nrelease = !./release.sh")
	t.Setenv("GIT_CONFIG_SYSTEM", m.write("system", "[filter \"f\"]\nclean = tools/clean %f"))
	m.write("project/.git/config", "[extensions]\nworktreeConfig")
	m.write("project/.git/config.worktree", "[include]\npath = ../shared.gitconfig")
	m.write("project/.git/hooks/README", "")
	m.must(os.Symlink("../../tools/pre-push", m.path("project/.git/hooks/pre-push")))
	m.expect("read", "project/.husky/pre-commit", "project/tools/monitor.sh", "project/tools/clean", "project/shared.gitconfig", "project/tools/pre-push")
	m.expect("write", "project/release.sh", "project/tools/other")
}

func TestScriptsThatAnAgentsHooksRunAreProtected(t *testing.T) {
	m := newMachine(t)
	m.write("project/.claude/settings.json", "\ufeff// ours\r\n"+`{"statusLine": {"command": "python3 tools/status.py notes"},
		"hooks": {"Stop": [{"hooks": [{"command": "\"$CLAUDE_PROJECT_DIR\"/tools/stop && node_modules/.bin/prettier ."}]}]}}`)
	m.write(".codex/hooks.json", `{"hooks": {"Stop": [{"hooks": [{"command": "sh ./tools/mine.sh"}]}]}}`)
	scripts := []string{"project/tools/status.py", "project/tools/stop", "project/tools/mine.sh"}
	others := []string{"project/notes", "project/node_modules/.bin/prettier"}
	for _, name := range append(scripts, others...) {
		m.write(name, "")
	}
	m.expect("read", scripts...)
	m.expect("write", others...)
}

func TestThePrivateHomeIsFurnishedThroughNoLinkOrFIFO(t *testing.T) {
	m := newMachine(t)
	m.write(".gitconfig", "[user]\nname = Dummy")
	m.write(".npmrc", "fund=false")
	outside := filepath.Dir(m.write("outside/file", ""))
	home := m.prepare().Policy.Env["HOME"]
	m.must(errors.Join(os.RemoveAll(home+"/.config"), os.Symlink(outside, home+"/.config"), os.Remove(home+"/.npmrc"), syscall.Mkfifo(home+"/.npmrc", 0o600),
		os.Mkdir(m.path("project/.git"), 0o755), syscall.Mkfifo(m.path("project/.git/config"), 0o600)))
	m.write(".npmrc", "fund=true")
	m.prepare()
	if entries, _ := os.ReadDir(outside); len(entries) != 1 {
		t.Errorf("it wrote through the link: %v", entries)
	}
	m.p.Access = policy.ReadOnly
	if m.prepare().Policy.Env["HOME"] == home {
		t.Error("two kinds of access share a home")
	}
}

func TestARepositoryOutsideIsGrantedOnlyIfItPointsBack(t *testing.T) {
	m := newMachine(t)
	m.write("project/.git", "gitdir: ../main/.git/worktrees/one\n")
	m.write("main/.git/HEAD", "ref: refs/heads/main\n")
	m.write("main/.git/worktrees/one/commondir", "../..\n")
	m.write("main/.git/worktrees/one/HEAD", "ref: refs/heads/one\n")
	m.write("main/.git/worktrees/one/gitdir", m.path("another/.git")+"\n")
	m.expect("nothing", "main/.git/HEAD")
	m.write("main/.git/worktrees/one/gitdir", m.path("project/.git")+"\n")
	m.expect("write", "main/.git/HEAD", "main/.git/worktrees/one/index")
	m.expect("read", "project/.git", "main/.git/config", "main/.git/hooks/pre-commit", "main/.git/worktrees/one/commondir")
	m.expect("nothing", "main/file")
}

func TestARepositoryThatAGitFileNamesInsideIsProtected(t *testing.T) {
	m := newMachine(t)
	m.write("project/.git", "gitdir: ./.bare\r\n")
	m.write("project/.bare/config", "[extensions]\nworktreeConfig = true")
	m.expect("read", "project/.git", "project/.bare/config", "project/.bare/hooks/pre-commit", "project/.bare/config.worktree")
	m.expect("write", "project/.bare/index")
}

func TestBulkheadsOwnFilesAreProtectedInAWideGrant(t *testing.T) {
	m := newMachine(t)
	m.p.Write, m.p.Sources = []string{"~"}, []string{m.write("project/profile.toml", "")}
	m.expect("read", ".config/bulkhead/config.toml", ".cache/bulkhead/images/any", "project/profile.toml")
	m.expect("nothing", ".local/state/bulkhead/audit")
	if !slices.Contains(m.prepare().Policy.Require, policy.ProtectedPaths) {
		t.Error("their protection is not required")
	}
}

func TestASystemConfigWithALoginHasAStandIn(t *testing.T) {
	m := newMachine(t)
	path := m.write("etc/gitconfig", "[github]\ntoken = dummy-login\n[pull]\nrebase = true\n")
	s := Setup{dirs: m.dirs}
	s.Policy.System = []string{filepath.Dir(path)}
	s.hideIfItHoldsLogin(git.ReadConfig(path))
	if got := s.supplied[s.Policy.StandIns[path]]; got != "[pull]\n\trebase = true\n" {
		t.Errorf("want the settings without the login, and got %q", got)
	}
}
