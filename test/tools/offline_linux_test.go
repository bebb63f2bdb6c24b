//go:build tools

package tools

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// downloaded runs a command on the host against a registry that is then gone.
func (m *machine) downloaded(command string) {
	m.t.Helper()
	r := m.registry("http")
	m.configure(r)
	m.onHost(command)
	r.Close()
}

func TestGo(t *testing.T) {
	seed := filepath.Join(t.TempDir(), "go-build")
	everywhere(t, "go", func(m *machine) {
		m.files(map[string]string{"go.mod": "module project\ngo 1.21\nrequire mock.test/alpha v1.0.0\n", "p_test.go": `package p
import ("io"; "net/http"; "net/http/httptest"; "os"; "testing"; "mock.test/alpha")
func TestServer(t *testing.T) {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, alpha.Name) }))
	defer s.Close()
	r, err := http.Get(s.URL)
	if err != nil { t.Fatal(err) }
	if body, _ := io.ReadAll(r.Body); string(body) != "alpha" { t.Fatal(body) }
	if err := os.WriteFile(t.TempDir()+"/file", nil, 0o600); err != nil { t.Fatal(err) }
}`})
		m.downloaded("go mod download mock.test/alpha")
		defer m.unchanged("go")()
		// Only the first case compiles the standard library. The others start from a copy of its cache.
		m.inside("mkdir -p ~/.cache")
		cache := m.privateHome() + "/.cache/go-build"
		seeded := m.Exists(seed)
		if seeded {
			m.Must(os.CopyFS(cache+"-seed", os.DirFS(seed)))
			m.Must(os.RemoveAll(cache))
			m.Must(os.Rename(cache+"-seed", cache))
			m.Own()
		}
		harness.Contains(m.t, m.inside("go test -vet=off ./..."), "ok  \tproject")
		harness.Contains(m.t, m.inside("go test -vet=off ./..."), "(cached)")
		if !seeded {
			m.Must(os.CopyFS(seed, os.DirFS(cache)))
		}
	})
}

func TestCargo(t *testing.T) {
	everywhere(t, "cargo cc", func(m *machine) {
		m.files(map[string]string{
			"Cargo.toml":  "[package]\nname = 'project'\nversion = '0.1.0'\nedition = '2021'\n[dependencies]\nalpha = '1'\n",
			"build.rs":    "fn main() {}",
			"src/main.rs": `fn main() { println!("from {}", alpha::NAME); } #[test] fn name() { assert_eq!(alpha::NAME, "alpha"); }`,
		})
		m.downloaded("cargo fetch")
		defer m.unchanged(".cargo")()
		harness.Contains(m.t, m.inside("cargo test; cargo run"), "Compiling alpha", "1 passed", "from alpha")
		if again := m.inside("cargo run"); strings.Contains(again, "Compiling") {
			m.t.Errorf("nothing was cached: %s", again)
		}
	})
}

func TestNpm(t *testing.T) {
	everywhere(t, "node npm", func(m *machine) {
		m.files(map[string]string{
			"package.json": `{"name": "project", "version": "1.0.0", "scripts": {"test": "node --test"}, "dependencies": {"alpha": "1"}}`,
			"a.test.js":    `require('node:test')('name', () => { require('assert').equal(require('alpha'), 'alpha'); require('os').networkInterfaces() })`,
		})
		m.downloaded("npm install; rm -r node_modules")
		defer m.unchanged(".npm")()
		harness.Contains(m.t, m.inside("npm ci; npm test"), "pass 1")
		m.inside("rm -r node_modules; npm install; test -f node_modules/alpha/index.js")
	})
}

func TestMake(t *testing.T) {
	everywhere(t, "make gcc ar", func(m *machine) {
		m.files(map[string]string{
			"Makefile": "main: main.o libname.a\n\tgcc -pthread -o $@ $^\nlibname.a: name.o\n\tar rcs $@ $^\n",
			"name.c":   `const char *name(void) { return "from C"; }`,
			"main.c":   "#include <stdio.h>\nconst char *name(void);\nint main(void) { return puts(name()) < 0; }",
		})
		harness.Contains(m.t, m.inside("make -j2; ./main"), "from C")
		harness.Contains(m.t, m.inside("make"), "up to date")
	})
}

func TestPython(t *testing.T) {
	everywhere(t, "python3", func(m *machine) {
		m.Write("work.py", `import asyncio, multiprocessing, socket, time, alpha
from multiprocessing import shared_memory

async def wait_for_thread():
    await asyncio.to_thread(time.sleep, 1) # an instant one would end before the loop needs waking
    child = await asyncio.create_subprocess_exec("true")
    return await child.wait()

if __name__ == "__main__":
    for method in "fork", "forkserver", "spawn":
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.Manager() as manager:
        assert list(manager.list([1])) == [1]
    shared_memory.SharedMemory(create=True, size=16).unlink()
    socket.socketpair()[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    assert asyncio.run(asyncio.wait_for(wait_for_thread(), 120)) == 0
    print("from", alpha.NAME)
`)
		m.inside("python3 -m venv .venv")
		m.downloaded(".venv/bin/pip download --trusted-host mock.test -d wheels alpha")
		harness.Contains(m.t, m.inside(". .venv/bin/activate; pip install --no-index -f wheels alpha; python work.py"), "from alpha")
	})
}

func TestGit(t *testing.T) {
	everywhere(t, "git", func(m *machine) {
		m.inside("git init -q; echo 1 >file; git add -A; git commit -qm first")
		m.inside(`echo 2 >file; git stash -q; git stash pop -q; git checkout -qb topic; git add -A; git commit -qm second; git gc -q
			test -z "$(git status --porcelain)"; git config core.pager inert`)
		m.onHost("! git config --local core.pager")
		harness.Contains(m.t, m.onHost("git fsck; git log --format='%s by %an <%ae>'"), "second by Dummy Tester <tester@mock.test>")
	})
}

func TestGitInALinkedWorktree(t *testing.T) {
	everywhere(t, "git", func(m *machine) {
		main := m.Workspace
		m.onHost("git init -q; echo 1 >file; git add -A; git commit -qm first; git worktree add -q ../linked")
		m.Workspace = m.Root + "/linked"
		m.inside("echo 2 >file; git add -A; git commit -qm second; git branch topic; git switch -q topic; git commit -q --amend -m amended")
		for _, path := range []string{main + "/file", main + "/.git/hooks/pre-commit", main + "/.git/worktrees/linked/commondir", ".git"} {
			m.inside("if (: >>" + path + "); then exit 1; fi")
			m.onHost(": >>" + path)
		}
		m.inside("git config core.pager inert")
		m.onHost("! git config --local core.pager")
		harness.Contains(m.t, m.inside("git log --oneline", "--profile", "readonly"), "amended")
		harness.Contains(m.t, m.onHost("git -C "+main+" log --oneline topic"), "amended")
	})
}

func TestGitWithASubmodule(t *testing.T) {
	everywhere(t, "git", func(m *machine) {
		m.onHost(`git init -q ../library; git -C ../library commit -q --allow-empty -m first
			git init -q; git -c protocol.file.allow=always submodule add -q ../library; git commit -qm first`)
		m.inside("git -C library commit -q --allow-empty -m second; git commit -qam second; git -C library config core.pager inert")
		m.Workspace += "/library"
		m.inside("git commit -q --allow-empty -m third; git config core.pager inert")
		m.onHost("! git config --local core.pager")
		harness.Contains(m.t, m.onHost("git log --oneline"), "second", "third")
	})
}

func TestAServerLastsFromOneCallToTheNext(t *testing.T) {
	everywhere(t, "python3 curl", func(m *machine) {
		m.Write("page", "served from inside")
		c := m.Serve("--backend", m.backend)
		c.Exec("python3 -m http.server --bind 127.0.0.1 8000 >/tmp/log 2>&1 &")
		harness.Contains(m.t, c.Exec("until curl -s localhost:8000/page; do sleep 0.1; done").Str("stdout"), "served from inside")
	})
}
