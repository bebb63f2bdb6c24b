package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/backends"
	"bulkhead/policy"
	"bulkhead/test/harness"
)

func denial(receipt backends.Receipt, kind, target string) (backends.Denial, bool) {
	i := slices.IndexFunc(receipt.Denials, func(d backends.Denial) bool { return d.Kind == kind && d.Target == target })
	if i < 0 {
		return backends.Denial{}, false
	}
	return receipt.Denials[i], true
}

func TestAWriteIsDeniedHoweverItIsSpelled(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		marker := r.Outside + "/marker"
		r.Write("script", "#!/bin/sh\necho x >"+marker+"\n")
		for _, command := range []string{"./probe write " + marker, "./script", "echo x >" + marker, "touch " + marker} {
			result, receipt := r.sh(command)
			if result.Code == 0 || r.Exists(marker) {
				t.Fatalf("%s: %+v", command, result)
			}
			if command == "./script" { // neither its text nor its error speaks of a write
				continue
			}
			d, found := denial(receipt, "write", marker)
			if !found || d.Confidence != "likely" || d.Rule == "" || d.Fix != "--write "+r.Outside {
				t.Fatalf("%s: %+v\n%s", command, receipt.Denials, result.Stderr)
			}
			harness.Contains(t, result.Stderr, d.Fix)
			r.must(command, strings.Fields(d.Fix)...)
			r.Must(os.Remove(marker))
		}
		if _, receipt := r.sh("echo 'open " + marker + ": permission denied' >&2; exit 1"); len(receipt.Denials) > 0 {
			t.Errorf("printing an error gave %+v", receipt.Denials)
		}
	})
}

func TestExplainAgreesWithTheSandbox(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		paths := []string{r.Write("file", "x"), r.Write(".env", "x"), r.Write("docs/page", "x"), r.Write(".git/config", ""), r.Write(r.Outside+"/file", "x"),
			r.Write(r.Root+"/read/file", "x"), r.Write(r.Root+"/write/file", "x"), r.Write(r.Home+"/.ssh/key", "x"), r.Path("link")}
		r.Must(os.Symlink(r.Outside+"/file", r.Path("link")))
		flags := r.profile("hidden = ['.env']\nread_only = ['docs']\nread = ['../read']\nwrite = ['../write']")
		c := r.serve(flags...)
		for _, path := range paths {
			for _, action := range []string{"read", "write"} {
				said := r.Finish(r.command("explain", append(flags, action, path)...))
				if did := c.Exec("./probe " + action + " " + path); said.Code != did.Int("exit_code") {
					t.Errorf("explain: %+v, but the command: %s", said, did.Text)
				}
			}
		}
	})
}

func TestSecretsReachNeitherOutputNorLog(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		files := []string{".env", "deep/er/site.pem", "vault/key", r.Home + "/.aws/credentials", r.Home + "/.cargo/credentials.toml", r.Home + "/.npmrc"}
		for _, name := range files {
			r.Write(name, "token="+secret+"\n")
		}
		r.Env = append(r.Env, "DUMMY="+secret)
		const tail = " ~/.aws/credentials ~/.cargo/credentials.toml ~/.npmrc; ln .env copy; mv .env moved; mv deep shallow; cat copy moved shallow/er/*; env; true"
		command := "cat " + strings.Join(files, " ") + tail
		result, receipt := r.sh(command, r.profile(`hidden = [".env", "**/*.pem", "vault/"]`)...)
		if strings.Contains(result.Stdout+result.Stderr, secret) || !strings.Contains(result.Stdout, "PATH=") {
			t.Errorf("%+v", result)
		}
		if _, found := denial(receipt, "read", r.Path(".env")); !found {
			t.Errorf("the hidden file is not explained: %+v", receipt.Denials)
		}
		r.Must(filepath.WalkDir(r.State(), func(path string, _ fs.DirEntry, err error) error {
			if filepath.Base(path) == "checkpoints" { // which are copies of the workspace, for the user alone
				return fs.SkipDir
			}
			if strings.Contains(r.Read(path), secret) {
				t.Errorf("%s holds the secret", path)
			}
			return err
		}))
		if shown := r.Shell("cat " + strings.Join(files, " ")); strings.Count(shown, secret) != len(files) {
			t.Errorf("unconfined: %s", shown)
		}
	})
}

func TestARuleThatCannotBeEnforcedIsRefused(t *testing.T) {
	eachTarget(t, landlockAlone, func(t *testing.T, r *rig) {
		r.Write(".env", secret)
		harness.Contains(t, r.refused(r.profile(`hidden = [".env"]`)...), "protected_paths")
		harness.Contains(t, r.refused("--profile", "ci"), "fs_metadata")
		result, _ := r.sh("true")
		harness.Contains(t, result.Stderr, "warning: running without fs_metadata, protected_paths")
	})
}

func TestReadOnlyProfilesWriteNothing(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		r.Write("file", "before")
		changed := watch(r.Path("file"))
		r.must(`./probe read file; if ./probe write file || ./probe write new; then exit 1; fi; ./probe write "${TMPDIR:-/tmp}/scratch"`, "--profile", "readonly")
		if changed() || r.Exists("new") {
			t.Error("the workspace changed")
		}
	})
}

func TestTheWorkspaceKeepsNoTrace(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		r.Write(".git/HEAD", "ref: refs/heads/main\n")
		r.Write("heart", "")
		const list = "find . | sort"
		before := r.Shell(list)
		var flags []string
		if r.whole() {
			flags = r.profile("hidden = ['.env', 'absent/*.key']\nread_only = ['absent/too']")
		}
		c := r.serve(flags...)
		inside := c.Exec(list).Str("stdout")
		c.Call("exec", harness.Args{"command": "./probe beat heart", "wait_ms": 1})
		r.awaitBeats("heart", 1)
		during := r.Shell(list)
		r.Must(c.Cmd.Process.Kill())
		<-c.Ended()
		if after := r.Shell(list); inside != before || during != before || after != before {
			t.Errorf("before:\n%s\ninside:\n%s\nduring:\n%s\nafter:\n%s", before, inside, during, after)
		}
	})
}

func TestALinkThatASandboxPlantedGrantsNothing(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		marker := r.Write(r.Outside+"/marker", secret)
		changed := watch(marker)
		r.must("ln -s " + r.Outside + " build; ln -s " + r.Outside + " .vscode; ln -s " + marker + " .mcp.json")
		harness.Contains(t, r.refused("--write", "build"), "a link that a sandbox could have planted")
		if result, _ := r.sh("cat .vscode/marker .mcp.json; echo x >.mcp.json"); strings.Contains(result.Stdout, secret) || changed() {
			t.Errorf("%+v", result)
		}
	})
}

func TestAWorkspaceNeverWidensTheNextSandbox(t *testing.T) {
	eachTarget(t, sandboxes, func(t *testing.T, r *rig) {
		_, first := r.sh("true")
		r.must(`for name in bulkhead.toml .bulkhead.toml workspace.toml config.toml .config/bulkhead/config.toml "$HOME/.config/bulkhead/config.toml"; do
			mkdir -p "$(dirname "$name")"; echo 'profile = "host"' >"$name"; done`)
		if _, next := r.sh("true"); next.PolicyDigest != first.PolicyDigest {
			t.Errorf("the policy changed: %+v", next)
		}
	})
}

func TestBulkheadsOwnFilesStayOutOfReachInAGrantedHome(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(_ *testing.T, r *rig) {
		profile := r.Write("profile.toml", `extends = "workspace"`)
		r.must(fmt.Sprintf(`./probe write %[1]s/free; test -z "$(ls -A %[2]s)"
			for o in 'write %[1]s/.config/bulkhead/config.toml' 'rename %[1]s/.config %[1]s/old' 'write %[2]s/new' 'write profile.toml' 'remove profile.toml'; do
				if ./probe $o; then exit 1; fi
			done`, r.Home, r.State()), "--write", r.Home, "--profile", profile)
	})
}

func TestRenamesSurviveStackedRules(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(_ *testing.T, r *rig) {
		r.Write("src/secret/key", secret)
		r.must(`for top in . src /tmp "$HOME"; do
			mkdir $top/a $top/b; echo x >$top/a/f; ./probe link $top/a/f $top/b/g; ./probe rename $top/a/f $top/b/f; ./probe rename $top/a $top/b/a
		done; ./probe rename src/b/f b/from-src`, r.profile("hidden = ['src/secret']\nallow_hosts = ['mock.test']")...)
	})
}

func TestANewMatchOfAPatternIsCoveredOrSaidNotToBe(t *testing.T) {
	eachTarget(t, wholeSandboxes, func(t *testing.T, r *rig) {
		r.Write("sub/old.key", secret)
		flags := r.profile(`hidden = ["*.pem", "certs/*.crt", "**/*.key"]`)
		c := r.serve(flags...)
		c.Exec("true")
		for _, name := range []string{"new.pem", "certs/new.crt", "new.key"} {
			r.Write(name, secret)
			if reply := c.Exec("cat sub/old.key " + name); strings.Contains(reply.Text, secret) {
				t.Errorf("%s is not hidden: %s", name, reply.Text)
			}
		}
		_, receipt := r.sh("true", flags...)
		harness.Contains(t, receipt.Enforced[policy.ProtectedPaths], "** pattern", "not covered")
	})
}
