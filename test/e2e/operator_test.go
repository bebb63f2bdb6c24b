package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"bulkhead/internal/audit"
	"bulkhead/internal/operator"
	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

func mockSite(t *testing.T) *httptest.Server {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "reached") }))
	t.Cleanup(site.Close)
	return site
}

func servers(f *harness.Fixture) (list []operator.Status) {
	f.Must(json.Unmarshal([]byte(f.Succeed("status", "--json")), &list))
	return list
}

// mend runs the command that the reply's first denial names, as a person would paste it.
func mend(f *harness.Fixture, r harness.Reply) string {
	f.T.Helper()
	denials, _ := r.Get("denials").([]any)
	if len(denials) == 0 {
		f.T.Fatalf("no denial: %s", r.Text)
	}
	command, _ := denials[0].(args)["allow"].(string)
	harness.Contains(f.T, r.Text, "`bulkhead allow --")
	return f.Succeed(strings.Fields(command)[1:]...)
}

func withAndWithoutNamespaces(t *testing.T, test func(t *testing.T, f *harness.Fixture)) {
	t.Run("namespaces", func(t *testing.T) { test(t, fixture(t)) })
	t.Run("none", func(t *testing.T) {
		f := fixture(t)
		f.Withhold("userns")
		test(t, f)
	})
}

func TestAHostIsAllowedInTheSameSandbox(t *testing.T) {
	testenv.Program(t, "curl")
	withAndWithoutNamespaces(t, func(t *testing.T, f *harness.Fixture) {
		site := mockSite(t)
		fetch := "curl -sSf " + site.URL
		c := f.Serve()
		c.Exec("echo kept >/tmp/state")
		waiting := c.Call("exec", args{"command": "read line; echo $line", "stdin": "", "wait_ms": 1}).Str("job_id")
		denied := c.Exec(fetch)
		mend(f, denied)
		allowed := c.Exec(fetch + "; cat /tmp/state")
		expect(t, allowed, args{"stdout": "reachedkept\n"})
		digest := func(r harness.Reply) string {
			return c.Call("sandbox_info", args{"job_id": r.Str("job_id")}).Str("policy_digest")
		}
		if digest(denied) == digest(allowed) || len(records(f, audit.KindConfig)) != 1 {
			t.Error("the grant did not change the digest, or was not audited")
		}

		// The sandbox was opened with no proxy.
		other := mockSite(t)
		address := other.Listener.Addr().String()
		f.Succeed("allow", "--allow-host", address)
		viaProxy := "curl -sSf --noproxy '' " + other.URL
		expect(t, c.Exec(viaProxy+"; cat /tmp/state"), args{"stdout": "reachedkept\n"})
		harness.Contains(t, f.Succeed("allow", "--list"), "--allow-host "+address, "--host-port")
		f.Succeed("allow", "--remove", "--allow-host", address)
		lacks(t, c.Exec(viaProxy).Text, "reached\n")
		expect(t, c.Call("interact", args{"job_id": waiting, "input": "alive\n", "wait_ms": long}), args{"stdout": "alive\n"})
	})
}

func TestAPathKeepsTheShellAndTheRunningJobs(t *testing.T) {
	withAndWithoutNamespaces(t, func(t *testing.T, f *harness.Fixture) {
		data := f.Write(f.Outside+"/data", "granted\n")
		c := f.Serve()
		c.Exec("mkdir sub; cd sub; export STAGE=kept")
		waiting := c.Call("exec", args{"command": "read line; echo $line", "stdin": "", "wait_ms": 1}).Str("job_id")
		mend(f, c.Exec("cat "+data))
		expect(t, c.Exec("cat "+data+"; echo $STAGE ${PWD##*/}"), args{"stdout": "granted\nkept sub\n"})
		expect(t, c.Call("interact", args{"job_id": waiting, "input": "alive\n", "wait_ms": long}), args{"stdout": "alive\n"})
		f.Succeed("allow", "--remove", "--read", data)
		expect(t, c.Exec("cat "+data), args{"exit_code": 1})
		if r := f.Run("allow", "--read", f.Outside+"/absent"); r.Code == 0 || c.Exec("true").Int("exit_code") != 0 {
			t.Errorf("a path that does not exist: %+v", r)
		}
	})
}

func TestASavedGrantHoldsForThatWorkspaceAlone(t *testing.T) {
	f := fixture(t)
	data := f.Write(f.Outside+"/data", "granted\n")
	harness.Contains(t, f.Run("run", "--", "cat", data).Stderr, "`bulkhead allow --save --read "+data+"`")
	harness.Contains(t, f.Run("allow", "--read", data).Stderr, "no server is running", "--save")
	f.Succeed("allow", "--save", "--read", data)
	f.Succeed("run", "--", "cat", data)
	f.Shell("test -z \"$(ls -A)\"; mkdir ../other")
	if r := f.Run("run", "--workspace", "../other", "--", "cat", data); r.Code == 0 {
		t.Error("another workspace got the grant")
	}
	f.Succeed("allow", "--remove", "--read", data)
	if r := f.Run("run", "--", "cat", data); r.Code == 0 {
		t.Error("the grant outlasted its removal")
	}
}

func TestACommandCannotActAsThePerson(t *testing.T) {
	withAndWithoutNamespaces(t, func(t *testing.T, f *harness.Fixture) {
		data := f.Write(f.Outside+"/data", "dummy")
		f.Shell("cp " + harness.Binary(t) + " copy")
		c := f.Serve("--write", f.Home)
		for _, command := range []string{"allow --read " + data, "allow --save --read " + data, "viewer --print", "approve"} {
			if r := c.Exec("HOME=" + f.Home + " ./copy " + command); r.Int("exit_code") == 0 {
				t.Errorf("%s: %s", command, r.Text)
			}
		}
		expect(t, c.Exec("cat "+data), args{"exit_code": 1})
		f.Succeed("allow", "--read", data)
		expect(t, c.Exec("cat "+data), args{"exit_code": 0})
	})
}

func TestAQuestionThatNobodySawCanBeAnsweredFromATerminal(t *testing.T) {
	f := fixture(t)
	asks := profile(f, "[rules]\nask = ['touch']\n")
	declines := func(string, args) any { return args{"action": "decline"} }
	for name, capabilities := range map[string]args{"silent": {}, "declining": {"elicitation": args{}}} {
		c := f.ServeFor(capabilities, declines, "--profile", asks)
		touch := args{"command": "touch " + name}
		harness.Contains(t, c.Call("exec", touch).Text, "nobody could be asked", "bulkhead approve")
		harness.Contains(t, f.Succeed("status"), "question", "touch "+name, "for test")
		f.Succeed("refuse")
		refused(t, c.Call("exec", touch), "approval_denied", "declined")
		c.Call("exec", touch)
		f.Succeed("approve", servers(f)[0].Questions[0].ShortRef())
		if c.Exec("touch " + name); !f.Exists(name) {
			t.Errorf("%s: the approved command did not run", name)
		}
		c.Close()
	}
}

func TestTheViewerStartsOnDemandAndServersAreToldApart(t *testing.T) {
	f := fixture(t)
	harness.Contains(t, f.Succeed("status"), "no server is running")
	first := f.Serve()
	link := strings.TrimSpace(f.Succeed("viewer", "--print"))
	response, err := http.Get(link)
	f.Must(err)
	defer response.Body.Close()
	if page, _ := io.ReadAll(response.Body); !strings.Contains(string(page), "Bulkhead") {
		t.Errorf("%s gave %.200s", link, page)
	}
	f.Serve()
	harness.Contains(t, f.Run("viewer", "--print").Stderr, "there are 2 servers", "--server PID")
	if again := f.Succeed("viewer", "--print", "--server", strconv.Itoa(first.Cmd.Process.Pid)); strings.TrimSpace(again) != link {
		t.Errorf("got %s, then %s", link, again)
	}
}

func TestASecondServerRunsThoughItsPortIsTaken(t *testing.T) {
	f := fixture(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	c := f.Serve("--publish", port)
	r := c.Exec("echo ran")
	harness.Contains(t, r.Text, "ran\n", "port "+port+" is taken")
	harness.Contains(t, f.Succeed("status"), "is taken")
	f.Must(taken.Close())
	harness.Eventually(t, "the port is published", func() bool { return len(servers(f)[0].Problems) == 0 })
}

func TestSavedGrantsAreFoundFromASubdirectory(t *testing.T) {
	f := fixture(t)
	f.Shell("git init -q; mkdir src")
	f.Succeed("allow", "--save", "--allow-host", "npm")
	below := func(args ...string) string {
		cmd := f.Command(args...)
		cmd.Dir = f.Path("src")
		return f.Finish(cmd).Stdout
	}
	harness.Contains(t, below("allow", "--list"), "--allow-host npm")
	below("allow", "--remove", "--allow-host", "npm")
	harness.Contains(t, f.Succeed("allow", "--list"), "nothing is granted")
	harness.Contains(t, f.Run("allow", "npm").Stderr, "needs a flag before it")
}
