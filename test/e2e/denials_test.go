package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

func TestADenialNamesTheFlagThatLiftsIt(t *testing.T) {
	f := fixture(t)
	secret := f.Write(f.Outside+"/secret", "dummy")
	for _, c := range []struct{ command, kind, target, flag string }{
		{"cat " + secret, "read", secret, "--read"},
		{"cat ../outside/secret", "read", secret, "--read"},
		{"echo x >" + f.Outside + "/new", "write", f.Outside + "/new", "--write"},
	} {
		result, receipt := f.RunWithReceipt("-c", c.command)
		if len(receipt.Denials) != 1 {
			t.Fatalf("%s: %+v", c.command, result)
		}
		d := receipt.Denials[0]
		fix := strings.Fields(d.Fix)
		at := slices.Index(fix, c.flag)
		if d.Kind != c.kind || d.Target != c.target || d.Confidence != "likely" || at < 0 {
			t.Fatalf("%s: %+v", c.command, d)
		}
		harness.Contains(t, result.Stderr, d.Fix)
		if r := f.Run("explain", c.kind, c.target); r.Code != 1 || !strings.Contains(r.Stdout, d.Rule) {
			t.Errorf("explain disagrees: %+v", r)
		}
		f.Succeed("explain", c.flag, fix[at+1], c.kind, c.target)
		f.Succeed("run", c.flag, fix[at+1], "-c", c.command)
	}
}

func TestAnOrdinaryFailureIsNoDenial(t *testing.T) {
	f := fixture(t)
	c := f.Serve()
	for _, command := range []string{"echo permission denied >&2; exit 1", "cat missing.txt", "touch own; chmod 0 own; cat own", "cat /no/such/file", "cat /etc/shadow-not-here"} {
		expect(t, c.Exec(command), args{"denials": []any{}, "exit_code": 1})
	}
}

func TestExplainAgreesWithTheSandbox(t *testing.T) {
	f := fixture(t)
	f.Shell("git init -q; echo x >.env; echo x >plain; echo x >../outside/file; ln -s ../outside/file link; mkdir ~/.ssh; echo x >~/.ssh/id")
	path := profile(f, "hidden = [\".env\"]\n")
	for _, target := range []string{"plain", ".env", "link", ".git/config", ".git/description", f.Outside + "/file", f.Home + "/.ssh/id", "/etc/passwd"} {
		for action, command := range map[string]string{"read": "grep -q . ", "write": "echo >>"} {
			explained, tried := f.Run("explain", "--profile", path, action, target), f.Run("run", "--profile", path, "-c", command+target)
			if (explained.Code == 0) != (tried.Code == 0) || explained.Code > 1 {
				t.Errorf("%s %s: explain gives %+v, and the sandbox %+v", action, target, explained, tried)
			}
		}
	}
	f.Succeed("explain", "--allow-host", "*.example.com", "connect", "https://a.example.com/path")
	if r := f.Run("explain", "--allow-host", "*.example.com", "connect", "badexample.com"); r.Code != 1 || !strings.Contains(r.Stdout, "--allow-host badexample.com") {
		t.Errorf("%+v", r)
	}
}

func TestAPersonCanLetAHostIn(t *testing.T) {
	testenv.Program(t, "curl")
	f := fixture(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "reached") }))
	defer site.Close()
	host, fetch := site.Listener.Addr().String(), "curl -sf --noproxy '' "+site.URL
	var asked atomic.Int32
	c := f.ServeFor(args{"elicitation": args{}}, func(string, args) any {
		n := asked.Add(1)
		return args{"action": "accept", "content": args{"confirmed": n > 1, "always": n > 2}}
	}, "--profile", profile(f, "ask_hosts = true\n"))

	denied := c.Exec(fetch)
	harness.Contains(t, denied.Text, "[denied] connect "+host+" (confirmed)", "--allow-host")
	expect(t, c.Call("sandbox_info", args{"job_id": denied.Str("job_id")}), args{"hosts_refused": []string{host}, "network": "allow-list"})
	for range 4 {
		r := c.Exec(fetch)
		expect(t, r, args{"stdout": "reached"})
		expect(t, c.Call("sandbox_info", args{"job_id": r.Str("job_id")}), args{"hosts_reached": []string{host}})
	}
	if asked.Load() != 3 {
		t.Errorf("the person was asked %d times, want 3: no, once and always", asked.Load())
	}
	harness.Contains(t, f.Succeed("audit", "export"), `"hosts_reached"`, `"hosts_refused"`)
}

func TestAPrintedErrorIsNoDenial(t *testing.T) {
	f := fixture(t)
	secret := f.Write(f.Outside+"/secret", "dummy")
	f.Write("log", "cat: "+secret+": No such file or directory\ncurl: (6) Could not resolve host: example.com\n")
	c := f.Serve()
	for _, pty := range []bool{false, true} {
		expect(t, c.Call("exec", args{"command": "cat log", "pty": pty, "wait_ms": long}), args{"denials": []any{}, "exit_code": 0})
	}
	for _, command := range []string{"cat %s; true", "cat %s 2>&1", "cat %s 2>&1 | tail"} {
		harness.Contains(t, c.Exec(fmt.Sprintf(command, secret)).Text, "[denied] read "+secret)
	}
}

func TestAReadUnderTheHomeIsExplained(t *testing.T) {
	f := fixture(t)
	notes := f.Write(f.Home+"/notes", "dummy")
	harness.Contains(t, f.Run("run", "-c", "cat ~/notes").Stderr, "denied read "+notes, "--read "+notes)
	harness.Contains(t, f.Succeed("run", "--read", notes, "-c", "cat ~/notes"), "dummy")
	f.Succeed("run", "--read", notes, "--", "cat", notes)
	lacks(t, f.Run("run", "-c", "cat ~/absent").Stderr, "denied")
}

func TestADirectoryThatCannotBeMovedIsExplained(t *testing.T) {
	f := fixture(t)
	f.Shell("git init -q")
	harness.Contains(t, f.Run("run", "-c", "mv .git moved").Stderr, "denied write "+f.Workspace+"/.git", "outside the sandbox")
}

func TestAHostThatDoesNotAnswerWasNotReached(t *testing.T) {
	testenv.Program(t, "curl")
	f := fixture(t)
	site := httptest.NewServer(http.NotFoundHandler())
	defer site.Close()
	host := site.Listener.Addr().String()
	_, port, _ := strings.Cut(host, ":")
	for _, want := range []int{1, 0} {
		for _, flags := range [][]string{
			{"--allow-host", host, "-c", "curl -s --noproxy '' " + site.URL},
			{"--allow-host", host, "-c", "curl -sp --noproxy '' " + site.URL},
			{"--host-port", port, "-c", "curl -s " + site.URL},
		} {
			if _, receipt := f.RunWithReceipt(flags...); len(receipt.HostsReached) != want || len(receipt.HostsRefused) != 0 {
				t.Errorf("%v reached %v and was refused %v", flags, receipt.HostsReached, receipt.HostsRefused)
			}
		}
		site.Close()
	}
}

func TestAResultSaysWhatWentToThePrivateHome(t *testing.T) {
	f := fixture(t)
	harness.Contains(t, f.Run("run", "-c", "mkdir ~/backup ~/.tool").Stderr, "private home, and not in yours: ~/backup;", "/homes/")
	if r := f.Run("run", "-c", "touch ~/backup/more ~/.toolrc"); r.Stderr != "" {
		t.Errorf("%+v", r)
	}
}

func TestNoDenialAdvisesGrantingTheWholeHome(t *testing.T) {
	f := fixture(t)
	harness.Contains(t, f.Run("explain", "write", "~/new/file").Stdout, "create it on the host, and then add --write "+f.Home+"/new/file")
	harness.Contains(t, f.Run("explain", "read", "~").Stdout, "--read "+f.Home+"/NAME")
	f.Write(f.Home+"/notes/old", "")
	harness.Contains(t, f.Run("explain", "write", "~/notes/new").Stdout, "--write "+f.Home+"/notes\n")
}

func TestRootIsToldThatAWorkspaceIsAnothers(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Skip(t, "only root can give a workspace to another user")
	}
	f := harness.New(t)
	lacks(t, f.Run("run", "--", "touch", "own").Stderr, "belongs to")
	f.Must(errors.Join(os.Chown(f.Workspace, 65534, 65534), os.Chmod(f.Workspace, 0o755)))
	harness.Contains(t, f.Run("run", "--", "touch", "new").Stderr, "belongs to user 65534")
}
