//go:build tools

package tools

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

// unmounted stands for the landlock backend on a host that refuses user namespaces.
const unmounted = "no namespaces"

// homeMachine returns a machine whose project lies in a folder of its home, as most do.
func homeMachine(t *testing.T, backend, programs string, layout func(f *harness.Fixture)) *machine {
	f := harness.Unprivileged(t)
	if backend == unmounted { // bwrap takes the namespaces away, and in its own there is only one user
		f = harness.New(t)
	}
	if layout != nil {
		layout(f)
		f.Own()
	}
	f.Env = append(f.Env, "HOME="+f.Home)
	f.Workspace = filepath.Dir(f.Write(f.Home+"/src/project/README", ""))
	f.Own()
	m := newMachine(t, f, backend, programs)
	if backend == unmounted {
		m.backend = "landlock"
		m.view = append(m.view, "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
	}
	return m
}

// prependPath puts directories of the home in front of PATH.
func (m *machine) prependPath(names ...string) {
	var path string
	for _, entry := range m.Env {
		if value, isPath := strings.CutPrefix(entry, "PATH="); isPath {
			path = value
		}
	}
	for _, name := range slices.Backward(names) {
		path = m.Home + "/" + name + ":" + path
	}
	m.Env = append(m.Env, "PATH="+path)
}

func (m *machine) inHome(files map[string]string) {
	for name, text := range files {
		m.Write(m.Home+"/"+name, text)
	}
}

// sameAsOnHost runs shell text inside and then on the host, and wants the same output of both.
func (m *machine) sameAsOnHost(text string) string {
	m.t.Helper()
	inside := unkeptNotice.ReplaceAllString(m.inside(text), "")
	if onHost := m.succeed("/bin/bash", "-ec", text); inside != onHost {
		m.t.Errorf("%s\ninside:\n%s\non the host:\n%s", text, inside, onHost)
	}
	return inside
}

// unkeptNotice is what Bulkhead says after a tool has removed its own ignored files.
var unkeptNotice = regexp.MustCompile(`(?m)^bulkhead: .*undo cannot bring it back.*\n`)

// awkwardHomes are the ways in which a home's path is not a plain one.
var awkwardHomes = map[string]func(f *harness.Fixture){
	"plain": nil,
	"with odd characters": func(f *harness.Fixture) {
		f.Home = f.Root + "/Zoë's home [1], 100%"
	},
	"through a link": func(f *harness.Fixture) {
		f.Write(f.Root+"/var/users/tester/.keep", "")
		f.Must(os.Symlink("var/users", f.Root+"/users"))
		f.Home = f.Root + "/users/tester"
	},
	"with directories on another disk": func(f *harness.Fixture) {
		for _, name := range []string{".cache", ".local", ".nvm", ".config"} {
			f.Write(f.Root+"/disk/"+name[1:]+"/.keep", "")
			f.Must(os.Symlink(f.Root+"/disk/"+name[1:], f.Home+"/"+name))
		}
	},
}

// eachHome runs test in every awkward home with mounts and without, and in a plain one on the other backends.
func eachHome(t *testing.T, programs string, test func(m *machine, mounted bool)) {
	t.Parallel()
	run := func(backend, home string) {
		t.Run(backend+" "+home, func(t *testing.T) {
			test(homeMachine(t, backend, programs, awkwardHomes[home]), backend != unmounted)
		})
	}
	for home := range awkwardHomes {
		run("landlock", home)
		run(unmounted, home)
	}
	run("bubblewrap", "through a link")
	testenv.Program(t, "runc")
	run("container", "with directories on another disk")
}

func script(text string) string { return "#!/bin/sh\n" + text + "\n" }

// furnishHome lays a home out as its tools do. Their programs are scripts here; toolchains_linux_test.go has the real ones.
func (m *machine) furnishHome() {
	m.inHome(map[string]string{
		".nvm/nvm.sh":                                     "nvm() { echo nvm; }\n",
		".nvm/versions/node/v20/bin/from-nvm":             script(`cat "$(dirname "$0")/../lib/name"`),
		".nvm/versions/node/v20/lib/name":                 "node 20\n",
		".local/share/mise/installs/go/1/bin/go":          script("echo go 1"),
		".local/share/pipx/venvs/black/bin/black":         script("echo black"),
		".local/lib/python3/site-packages/user/module.py": "a module\n",
		".local/bin/plain":                                script("echo plain"),
		".cache/ms-playwright/chromium-1/chrome":          script("echo chrome"),
		".m2/repository/org/a/1/a-1.jar":                  "a jar\n",
		"go/bin/linter":                                   script("echo linter"),
		"dotfiles/bin/helper":                             script("echo helper"),
		"tools/node_modules/fmt/cli":                      script(`cat "$(dirname "$(readlink -f "$0")")/../dependency/name"`),
		"tools/node_modules/dependency/name":              "a dependency\n",
		"apps/editor/bin/edit":                            script(`cat "$(dirname "$(readlink -f "$0")")/../share/name"`),
		"apps/editor/share/name":                          "an editor\n",
		"src/.tool-versions":                              "go 1\n",
		".config/pip/pip.conf":                            "[global]\ntimeout = 7\n",
	})
	m.onHost(`cd; mkdir tools/node_modules/.bin; ln -s ../fmt/cli tools/node_modules/.bin/myfmt
		ln -s ../share/pipx/venvs/black/bin/black ~/dotfiles/bin/helper ~/apps/editor/bin/edit .local/bin`)
	m.prependPath(".local/bin", ".nvm/versions/node/v20/bin", "go/bin", "tools/node_modules/.bin")
}

func TestCommandsGiveWhatTheyGiveOnTheHost(t *testing.T) {
	eachHome(t, "git", func(m *machine, mounted bool) {
		m.furnishHome()
		m.sameAsOnHost(`. ~/.nvm/nvm.sh; nvm; from-nvm; plain; black; helper; myfmt; edit; linter
			~/.local/share/mise/installs/go/1/bin/go; ~/.cache/ms-playwright/chromium-1/chrome
			cat ../.tool-versions ~/.config/pip/pip.conf ~/.m2/repository/org/a/1/a-1.jar ~/.local/lib/python3/site-packages/user/module.py`)
		if mounted {
			m.sameAsOnHost(`echo "$HOME"; cd; pwd -P; command -v plain from-nvm; readlink -f "$(command -v from-nvm)"; ls src/project`)
		}
		m.sameAsOnHost(`export GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z
			dir=$(mktemp -d "$PWD/repository.XXXXXX"); cd "$dir"; git init -qb main; from-nvm >built; git add -A; git commit -qm first; git rev-parse HEAD`)
	})
}

func TestToolsInstallIntoThePrivateHomeAndLeaveTheHostsAlone(t *testing.T) {
	eachHome(t, "", func(m *machine, mounted bool) {
		m.furnishHome()
		defer m.unchanged("go/ .nvm/ .m2/ .local/bin/ .local/lib/ dotfiles/")()
		m.inside(`for dir in go/bin .local/bin .local/lib/python3/site-packages .cache/ms-playwright .cache/new .config/new; do
			mkdir -p ~/$dir; printf '#!/bin/sh\necho installed\n' >~/$dir/new; chmod +x ~/$dir/new; done
			rm ~/go/bin/linter; ! (echo >>~/.local/bin/plain || echo >>~/.nvm/nvm.sh || echo >../beside || echo >~/src/project/../beside) 2>/dev/null` +
			map[bool]string{false: " || true"}[mounted])
		harness.Contains(m.t, m.inside("~/go/bin/new; ~/.local/bin/plain"), "installed\nplain")
		if m.Exists("../beside") {
			m.t.Error("it wrote beside the workspace")
		}
	})
}

func TestWhatTheHostInstallsLaterShowsUp(t *testing.T) {
	m := homeMachine(t, "landlock", "", nil)
	m.furnishHome()
	m.inside("plain")
	m.inHome(map[string]string{".local/bin/later": script("echo later"), ".local/lib/python3/site-packages/later.py": "", ".npmrc": "fund=false\n"})
	m.onHost("rm ~/.local/bin/plain ~/.config/pip/pip.conf")
	m.sameAsOnHost("later; cat ~/.npmrc; ls ~/.local/bin ~/.local/lib/python3/site-packages ~/.config/pip")
}

func TestAGrantLeavesNothingInThePrivateHome(t *testing.T) {
	m := homeMachine(t, "landlock", "", nil)
	m.inHome(map[string]string{"notes.txt": "noted\n", "data/sets/one": "one\n", "out/.keep": ""})
	granted := m.inside("cat ~/notes.txt ~/data/sets/one; echo >~/out/made", "--read", "~/notes.txt", "--read", "~/data/sets", "--write", "~/out")
	if granted != "noted\none\n" || !m.Exists(m.Home+"/out/made") {
		t.Errorf("got %q", granted)
	}
	if left := m.inside("ls ~"); left != "src\n" {
		t.Errorf("the home now has %q", left)
	}
}

func TestACommandCannotMoveOrRedirectAMountPoint(t *testing.T) {
	for _, backend := range []string{"landlock", "bubblewrap"} {
		m := homeMachine(t, backend, "", nil)
		m.Workspace = filepath.Dir(m.Write(m.Home+"/work/client/app/README", ""))
		m.inside("! mv ~/work ~/moved; test -d ~/work; ln -s " + m.Outside + " ~/.nvm; echo mine >~/.rustup")
		m.inHome(map[string]string{".nvm/nvm.sh": "nvm\n", ".rustup/settings.toml": "rustup\n"})
		harness.Contains(t, m.inside("cat ~/.nvm/nvm.sh ~/.rustup/settings.toml ~/.rustup.moved-*"), "nvm\nrustup\nmine\n")
		if entries, _ := os.ReadDir(m.Outside); len(entries) > 0 {
			t.Errorf("%s made %v through the link", backend, entries)
		}
	}
}

// The first release had the private home at its own path, with links that name the host's caches by theirs.
func TestAHomeOfTheFirstReleaseKeepsWhatItHolds(t *testing.T) {
	m := homeMachine(t, "landlock", "", nil)
	m.inside("true")
	old := m.privateHome()
	m.Must(os.RemoveAll(filepath.Dir(old)))
	m.furnishHome()
	m.inHome(map[string]string{
		".cargo/registry/cache/index/a.crate": "a\n", ".local/share/uv/python/3/python": "python\n", ".npm/_cacache/content-v2/sha512/aa/bb/cc": "tarball\n",
	})
	m.files(map[string]string{
		old + "/notes": "notes\n", old + "/.local/bin/own": script("echo own"), old + "/.cargo/registry/cache/index/b.crate": "b\n",
		old + "/.nvm/versions/node/v22/name": "node 22\n", old + "/.config/pip/pip.conf": "edited\n",
	})
	m.onHost(`cd "` + old + `"; for name in .cargo/registry/cache/index/a.crate .local/share/uv/python .m2/repository .npm/_cacache/content-v2/sha512/aa/bb/cc
		do mkdir -p "$(dirname $name)"; ln -s ~/$name $name; done`)
	got := m.inside(`own; from-nvm; cd; cat notes "` + old + `/notes" .cargo/registry/cache/index/* .local/share/uv/python/3/python \
		.m2/repository/org/a/1/a-1.jar .npm/_cacache/content-v2/sha512/aa/bb/cc .nvm/versions/node/v22/name .config/pip/pip.conf`)
	if want := "own\nnode 20\nnotes\nnotes\na\nb\npython\na jar\ntarball\nnode 22\nedited\n"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
