// Package compat tests the sets of tools that replace other MCP servers, through the built binary.
package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"bulkhead/test/harness"
)

type args = harness.Args

func TestMain(m *testing.M) { harness.Main(m) }

// fixture returns an unprivileged user's machine with these variables. Most tests wait far more than they work.
func fixture(t *testing.T, env ...string) *harness.Fixture {
	t.Helper()
	t.Parallel()
	f := harness.Unprivileged(t)
	f.Env = append(f.Env, env...)
	return f
}

// with returns the same machine with more variables.
func with(f *harness.Fixture, env ...string) *harness.Fixture {
	other := *f
	other.Env = slices.Concat(f.Env, env)
	return &other
}

// parsed reads a result whose text is JSON.
func parsed(t testing.TB, r harness.Reply) harness.Reply {
	t.Helper()
	r.Data = nil
	if err := json.Unmarshal([]byte(r.Text), &r.Data); err != nil {
		t.Fatalf("%v: %.500s", err, r.Text)
	}
	return r
}

// at follows a path such as files.0.size.
func at(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		list, _ := value.([]any)
		object, _ := value.(args)
		if i, err := strconv.Atoi(key); err == nil && i < len(list) {
			value = list[i]
		} else if key == "#" {
			value = len(list)
		} else {
			value = object[key]
		}
	}
	return value
}

// present stands for any value but null.
type present struct{}

// want checks fields by path. A last step of # counts a list, and nil means null or absent.
func want(t testing.TB, r harness.Reply, fields args) {
	t.Helper()
	for path, expected := range fields {
		got := at(r.Data, path)
		if _, ok := expected.(present); ok && got != nil {
			continue
		}
		a, _ := json.Marshal(got)
		if b, _ := json.Marshal(expected); string(a) != string(b) {
			t.Errorf("%s is %.300s, not %.300s, in %.1500s", path, a, b, r.Text)
		}
	}
}

func wantKeys(t testing.TB, object any, keys string) {
	t.Helper()
	got, expected := slices.Sorted(maps.Keys(object.(args))), slices.Sorted(strings.FieldsSeq(keys))
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("the keys are %q, not %q", got, expected)
	}
}

// tools returns tools/list by name.
func tools(t testing.TB, c *harness.Client) args {
	t.Helper()
	var list struct{ Tools []args }
	if err := json.Unmarshal(c.Request("tools/list", args{}).Result, &list); err != nil {
		t.Fatal(err)
	}
	byName := args{}
	for _, tool := range list.Tools {
		byName[tool["name"].(string)] = tool
	}
	return byName
}

func wantProtocolError(t testing.TB, c *harness.Client, tool string, arguments args, code int, message string) {
	t.Helper()
	m := c.Request("tools/call", args{"name": tool, "arguments": arguments})
	if m.Error == nil || m.Error.Code != code || !strings.Contains(m.Error.Message, message) {
		t.Errorf("%s %v: got %+v %.500s, not %d %q", tool, arguments, m.Error, m.Result, code, message)
	}
}

func wantStartupError(t testing.TB, f *harness.Fixture, message string, flags ...string) {
	t.Helper()
	if r := f.Run(append([]string{"serve"}, flags...)...); r.Code != 125 || !strings.Contains(r.Stderr, message) {
		t.Errorf("%q: got %+v, not %q", flags, r, message)
	}
}

// heartbeat is a command whose child appends to a file for up to five minutes.
func heartbeat(file string) string {
	return fmt.Sprintf("(for i in $(seq 6000); do echo >> %s; sleep 0.05; done) & wait", file)
}

func beating(f *harness.Fixture, file string) {
	f.T.Helper()
	before := f.Read(file)
	harness.Eventually(f.T, file+" grows", func() bool { return f.Read(file) != before })
}

func stopped(f *harness.Fixture, file string) {
	f.T.Helper()
	harness.Eventually(f.T, file+" stops growing", func() bool {
		before := f.Read(file)
		time.Sleep(500 * time.Millisecond)
		return f.Read(file) == before
	})
}

// cancel starts a call whose command is a heartbeat, and checks that cancelling it ends the command's children.
func cancel(f *harness.Fixture, c *harness.Client, tool string, arguments args) {
	f.T.Helper()
	arguments["command"] = heartbeat("cancelled")
	id, _ := c.Begin("tools/call", args{"name": tool, "arguments": arguments})
	beating(f, "cancelled")
	c.Notify("notifications/cancelled", args{"requestId": id})
	stopped(f, "cancelled")
}

func TestSetsCombine(t *testing.T) {
	f := fixture(t)
	c := f.Serve("--tools", "shell-mcp-server, default,mcp-terminal,shell-commands,mcp-shell-server,mcp-exec,default,")
	if list := tools(t, c); len(list) != 1+7+1+2+13+44 || at(c.Hello, "serverInfo.name") != "ShellCommandExecutor" {
		t.Errorf("%v offers %q", c.Hello, slices.Collect(maps.Keys(list)))
	}
	c.Call("run_shell_command", args{"command": "echo shared > /tmp/note"})
	want(t, c.Exec("cat /tmp/note"), args{"stdout": "shared\n"})

	wantStartupError(t, f, `unknown set of tools "shell"`, "--tools", "shell")
	wantStartupError(t, f, "--tools is empty", "--tools", ",")
	wantStartupError(t, f, "--allowed-commands belongs to the set mcp-terminal", "--allowed-commands", "ls")
}
