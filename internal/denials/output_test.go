package denials

import (
	"strings"
	"testing"

	"bulkhead/policy"
)

func TestErrorsOnStdoutCountWhenTheyWereSentThere(t *testing.T) {
	x, root := machine(t)
	const output = "touch: cannot touch '/usr/new': Read-only file system"
	for _, c := range []struct {
		command Command
		want    int
	}{
		{Command{Text: "./build 2>&1"}, 1},
		{Command{Text: "(./build; true) 2>&1"}, 1},
		{Command{Text: "./build 2>&1 | tail"}, 1},
		{Command{Text: "./build |& tail"}, 1},
		{Command{Text: "./build", Merged: true}, 1},
		{Command{Text: "./build"}, 0},
		{Command{Text: "cat log 2>&1"}, 0},
		{Command{Text: "cat log", Merged: true}, 0},
	} {
		c.command.Dir, c.command.ExitCode = root+"/project", new(0)
		if got := x.InOutput(c.command, output, ""); len(got) != c.want {
			t.Errorf("%+v gave %v", c.command, got)
		}
	}
}

func TestAProgramThatIgnoresTheProxyIsToldSo(t *testing.T) {
	x := New(policy.Policy{Net: policy.Net{AllowHosts: []string{"mock.test:8080"}}})
	for _, output := range []string{
		"Error: getaddrinfo EAI_AGAIN mock.test",
		"socket.gaierror: [Errno -3] Temporary failure in name resolution",
		"OSError: [Errno 101] Network is unreachable",
		"java.net.UnknownHostException: mock.test: Temporary failure in name resolution",
		"dial tcp: lookup mock.test on 127.0.0.53:53: read udp: connection refused",
		"failed to lookup address information: Temporary failure in name resolution",
	} {
		found := x.Infer(Command{Text: "fetch http://mock.test:8080/"}, output)
		if len(found) != 1 || found[0].Target != "mock.test" || !strings.Contains(found[0].Rule, "through the proxy") {
			t.Errorf("%q gave %v", output, found)
		}
	}
	found := x.Infer(Command{}, "ssh: connect to host mock.test port 22: Network is unreachable")
	if len(found) != 1 || found[0].Fix != "--allow-host mock.test:22" {
		t.Errorf("a port that really is another gave %v", found)
	}
}
