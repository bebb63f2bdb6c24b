package denials

import (
	"os"
	"strings"
	"testing"

	"bulkhead/policy"
)

// machine returns an explainer for a workspace, beside which lies the file outside/secret.
func machine(t testing.TB) (x *Explainer, root string) {
	root = t.TempDir()
	for _, dir := range []string{"/project", "/outside"} {
		if err := os.Mkdir(root+dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(root+"/outside/secret", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	return New(policy.Policy{Workspace: root + "/project", Access: policy.ReadWrite, System: []string{"/usr"}}), root
}

func TestErrorsAsProgramsWordThem(t *testing.T) {
	x, root := machine(t)
	for output, want := range map[string]string{
		"touch: cannot touch '/usr/new': Read-only file system":                              "write /usr/new",
		"OSError: [Errno 30] Read-only file system: '/usr/new'":                              "write /usr/new",
		"Error: EROFS: read-only file system, open '/usr/new'":                               "write /usr/new",
		"open @/outside/secret: no such file or directory":                                   "read @/outside/secret",
		"\x1b[31mcat: ../outside/secret: Permission denied\x1b[0m":                           "read @/outside/secret",
		"PermissionError: [Errno 13] Permission denied: '@/outside/new'":                     "write @/outside/new",
		"fatal: could not create leading directories of '../wt/.git': Read-only file system": "write @/wt/.git",
		"curl: (6) Could not resolve host: example.com":                                      "connect example.com",
		"Error: getaddrinfo EAI_AGAIN example.com":                                           "connect example.com",
		"ssh: connect to host 192.0.2.1 port 22: Network is unreachable":                     "connect 192.0.2.1:22",
		"permission denied":                                                            "",
		"cat: own.txt: Permission denied":                                              "",
		"cat: @/outside/absent: No such file or directory":                             "",
		"curl: (7) Failed to connect to localhost port 1 after 0 ms: Couldn't connect": "",
	} {
		got := ""
		for _, d := range x.Infer(Command{Text: "a command", Dir: root + "/project"}, strings.ReplaceAll(output, "@", root)) {
			got += d.Kind + " " + strings.ReplaceAll(d.Target, root, "@")
		}
		if got != want {
			t.Errorf("%q gave %q, want %q", output, got, want)
		}
	}
}

func TestRelativePathsAfterAChangeOfDirectory(t *testing.T) {
	x, root := machine(t)
	const absent = ": No such file or directory"
	for _, c := range []struct{ command, output, want string }{
		{"cd /usr && touch new", "touch: cannot touch 'new': Read-only file system", "/usr/new"},
		{"cd sub && cat ../../outside/secret", "cat: ../../outside/secret" + absent, root + "/outside/secret"},
		{"cd ../outside && ls", "bash: line 1: cd: ../outside" + absent, root + "/outside"},
		{"cd sub && cat ../outside/secret", "cat: ../outside/secret" + absent, ""},
		{"cd $d; cat ../outside/secret", "cat: ../outside/secret" + absent, ""},
		{"make -C sub", "cat: ../outside/secret" + absent, ""},
		{"cd $d; touch /usr/new", "touch: cannot touch '/usr/new': Read-only file system", "/usr/new"},
	} {
		got := ""
		for _, d := range x.Infer(Command{Text: c.command, Dir: root + "/project"}, c.output) {
			got += d.Target
		}
		if got != c.want {
			t.Errorf("%s gave %q, want %q", c.command, got, c.want)
		}
	}
}

func TestNoAdviceGrantsTheHostsSockets(t *testing.T) {
	x, _ := machine(t)
	if v := x.Path("/run", false); v.Allowed || !strings.Contains(v.Rule, "sockets") || !strings.HasSuffix(v.Fix, "--read /run/FILE") {
		t.Errorf("%+v", v)
	}
	if v := x.Path("/etc", false); strings.Contains(v.Rule, "socket") || v.Fix != "--read /etc" {
		t.Errorf("%+v", v)
	}
}

func FuzzInfer(f *testing.F) {
	x, root := machine(f)
	f.Add("echo >/usr/x", "bash: /usr/x: Read-only file system\nconnect to a.test port 99999: refused")
	f.Fuzz(func(t *testing.T, command, output string) {
		for _, d := range x.Infer(Command{Text: command, Dir: root + "/project"}, output) {
			if d.Confidence != Likely || d.Rule == "" || (d.Kind != "connect" && x.Path(d.Target, d.Kind == "write").Allowed) {
				t.Errorf("%q gave %+v", output, d)
			}
		}
	})
}
