package compat

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

const mode = "MCP_SHELL_SECURITY_MODE="

func TestModesChooseTheHostOnlyWhenAsked(t *testing.T) {
	f := fixture(t, "EXECUTOR_TOKEN=dummy")
	write := "touch " + f.Outside + "/marker && echo ${EXECUTOR_TOKEN-unset}"
	for _, confined := range []shellServer{serveShell(f), serveShell(with(f, mode+"permissive"), "--profile", "workspace"),
		serveShell(with(f, mode+"permissive", "MCP_SHELL_ENABLE_NETWORK=false"))} {
		want(t, confined.run(write, nil), args{"exit_code": 1, "execution_isolation.kind": "sandbox"})
	}
	for _, name := range []string{"permissive", "moderate"} {
		want(t, serveShell(with(f, mode+name)).run(write, nil), args{"stdout": "unset\n", "execution_isolation.kind": "host", "execution_isolation.launcher": "direct"})
	}
	custom := serveShell(with(f, mode+"custom"))
	custom.wantFault("shell_execute", args{"command": "true"}, "CUSTOM_MODE_MIGRATION_REQUIRED")
	custom.wantFault("terminal_operate", args{"command": "true"}, "CUSTOM_MODE_MIGRATION_REQUIRED")
	for setting, message := range map[string]string{mode + "strict": "SECURITY_CONFIGURATION_INVALID", "MCP_SHELL_MAX_MEMORY_MB=lots": "whole number",
		"MCP_SHELL_DEFAULT_WORKDIR=absent": "a directory that exists", "MCP_SHELL_ALLOWED_WORKDIRS=absent": "no directory", "EXECUTION_BACKEND=far": "local, remote"} {
		wantStartupError(t, with(f, setting), message, "--tools", "mcp-shell-server")
	}
}

func TestRestrictiveMode(t *testing.T) {
	testenv.Program(t, "bwrap")
	f := fixture(t, mode+"restrictive")
	f.Write("sub/file", "first")
	f.Write(f.Outside+"/file", "second")
	c := serveShell(with(f, "MCP_SHELL_ALLOWED_WORKDIRS="+f.Workspace+","+f.Outside))
	r := c.run("pwd; id -u; echo $HOME $PATH; cat file; touch /tmp/left; touch no", args{"working_directory": "sub"})
	want(t, r, args{"stdout": "/workspace/sub\n65534\n/tmp/home /usr/bin:/bin\nfirst", "exit_code": 1, "working_directory": f.Path("sub"),
		"execution_isolation.kind": "sandbox", "execution_isolation.launcher": "bwrap", "execution_isolation.profile": "restrictive-v1",
		"execution_isolation.workspace_access": "read-only", "execution_isolation.network_access": "none"})
	harness.Contains(t, r.Str("execution_isolation.provider_version"), "bubblewrap 0.")
	want(t, c.run("pwd; cat file; ls -d sub /etc /tmp/left "+f.Workspace, args{"working_directory": f.Outside}), args{"stdout": "/workspace\nsecond"})
	want(t, c.await(c.run("echo later", args{"execution_mode": "background"})), args{"stdout": "later\n"})

	for code, a := range map[string]args{"SANDBOX_DETACHED_UNAVAILABLE": {"execution_mode": "detached"}, "SANDBOX_TERMINAL_UNAVAILABLE": {"create_terminal": true},
		"SANDBOX_ENV_UNSUPPORTED": {"environment_variables": args{"A": "a"}}, "SANDBOX_SETUP_FAILED": {"working_directory": f.Home}} {
		a["command"] = "true"
		c.wantFault("shell_execute", a, code)
	}
	c.wantFault("terminal_operate", args{"command": "true"}, "SANDBOX_TERMINAL_UNAVAILABLE")
	for code, env := range map[string][]string{
		"SANDBOX_REMOTE_UNAVAILABLE": {"EXECUTION_BACKEND=remote", "EXECUTOR_URL=" + mock(t, "").URL},
		"SANDBOX_UNAVAILABLE":        {"MCP_SHELL_BWRAP_PATH=" + f.Home + "/absent"},
		"SANDBOX_CAPABILITY_MISSING": {"MCP_SHELL_BWRAP_PATH=" + f.Write(f.Home+"/bwrap", "#!/bin/sh\nexit 1\n")},
	} {
		serveShell(with(f, env...)).wantFault("shell_execute", args{"command": "true"}, code)
	}
}

func mock(t *testing.T, body string) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
	t.Cleanup(server.Close)
	return server
}

func TestWorkingDirectories(t *testing.T) {
	f := fixture(t)
	f.Write("sub/file", "")
	f.Write(f.Outside+"-twin/file", "")
	f.Must(os.Symlink(f.Home, f.Path("link")))
	c := serveShell(with(f, "MCP_SHELL_ALLOWED_WORKDIRS="+f.Workspace+", "+f.Outside+",~/absent", "MCP_SHELL_DEFAULT_WORKDIR="+f.Path("sub")))
	want(t, c.run("pwd; touch ../made", nil), args{"stdout": f.Path("sub") + "\n", "exit_code": 0})
	want(t, c.do("shell_set_default_workdir", args{"working_directory": f.Outside}), args{"success": true, "previous_working_directory": f.Path("sub"),
		"new_working_directory": f.Outside, "working_directory_changed": true, "allowed_working_directories": []string{f.Workspace, f.Outside}})
	if want(t, c.run("touch made", nil), args{"working_directory": f.Outside, "working_directory_changed": false}); !f.Exists(f.Outside + "/made") {
		t.Error("an allowed directory is not writable")
	}
	for _, dir := range []string{f.Outside + "-twin", f.Path("link"), ".."} {
		c.wantFault("shell_execute", args{"command": "true", "working_directory": dir}, "SYSTEM_001")
		c.wantFault("shell_set_default_workdir", args{"working_directory": dir}, "SYSTEM_001")
	}
	c.wantFault("shell_set_default_workdir", args{"working_directory": "absent"}, "SYSTEM_001")

	want(t, serveShell(with(f, "MCP_SHELL_ALLOWED_WORKDIRS="+f.Outside)).run("pwd; ls "+f.Workspace, nil), args{"stdout": f.Outside + "\n", "exit_code": 2})
	c = serveShell(with(f, "MCP_SHELL_ALLOWED_WORKDIRS="+f.Workspace+","+f.Outside), "--profile", "readonly")
	want(t, c.run("ls; touch no", args{"working_directory": f.Outside}), args{"stdout": "made\n", "exit_code": 1})
}

func TestNetworkMemoryAndDisabledTools(t *testing.T) {
	f := fixture(t)
	connect := "echo > /dev/tcp/" + strings.ReplaceAll(mock(t, "").Listener.Addr().String(), ":", "/")
	want(t, serveShell(f).run(connect, nil), args{"exit_code": 1})
	want(t, serveShell(with(f, "MCP_SHELL_ENABLE_NETWORK=true")).run(connect, nil), args{"exit_code": 0, "execution_isolation.network_access": "open"})

	// A limit that the user set holds, or nothing runs.
	r := parsed(t, serveShell(with(f, "MCP_SHELL_MAX_MEMORY_MB=64")).Call("shell_execute", args{"command": "true"}))
	if enforced := !r.IsError && !strings.Contains(fmt.Sprint(r.Get("execution_isolation.missing")), "memory"); !enforced && r.Str("details.reason") != "limit_unenforceable" {
		t.Errorf("the memory limit was ignored: %s", r.Text)
	}

	c := serveShell(with(f, "MCP_DISABLED_TOOLS=terminal_operate, shell_execute"))
	if list := tools(t, c.Client); len(list) != 11 || list["shell_execute"] != nil {
		t.Errorf("%d tools are listed", len(list))
	}
	wantProtocolError(t, c.Client, "shell_execute", args{"command": "true"}, -32601, "disabled")
}

// judged serves a client whose model takes its verdict from a mention of VERDICT_, and whose user agrees while agree is set.
func judged(f *harness.Fixture, asked *atomic.Int32, agree *atomic.Bool) shellServer {
	return shellServer{f.ServeFor(args{"sampling": args{}, "elicitation": args{}}, func(method string, params args) any {
		if method == "elicitation/create" {
			return args{"action": "accept", "content": args{"confirmed": agree.Load()}}
		}
		asked.Add(1)
		verdict := "allow"
		if _, rest, ok := strings.Cut(at(params, "messages.0.content.text").(string), "VERDICT_"); ok {
			verdict, _, _ = strings.Cut(rest, ".")
		}
		return args{"role": "assistant", "model": "mock", "content": args{"type": "text", "text": `{"verdict":"` + verdict + `","reasoning":"because"}`}}
	}, "--tools", "mcp-shell-server"), f.T}
}

func TestEvaluator(t *testing.T) {
	f := fixture(t)
	f.Env = append(f.Env, "MCP_VALIDATION_CRITERIA_PATH="+f.Write(f.Home+"/criteria.txt", "Be kind to files."))
	var asked atomic.Int32
	var agree atomic.Bool
	c := judged(with(f, mode+"enhanced"), &asked, &agree)
	touch := func(file, verdict string) args {
		return args{"command": "touch " + file, "comment": "VERDICT_" + verdict + ".", "execution_mode": "foreground"}
	}
	want(t, c.run("ls", nil), args{"safety_evaluation": args{"evaluation_result": "allow", "reasoning": "because", "llm_evaluation_used": true}})
	harness.Contains(t, c.wantFault("shell_execute", touch("no", "deny"), "SYSTEM_001").Str("message"), "because")
	want(t, c.do("shell_execute", touch("no", "ai_assistant_confirm")), args{"status": "need_assistant_confirm", "command": "touch no",
		"working_directory": f.Workspace, "safety_evaluation.next_action.instruction": "because"})
	c.wantFault("shell_execute", touch("no", "add_more_history"), "SYSTEM_001")
	want(t, c.wantFault("shell_execute", touch("no", "user_confirm"), "SYSTEM_001"), args{"details.safety_evaluation.elicitation_result.status": "declined"})
	c.wantFault("shell_execute", args{"command": "touch no", "force_user_confirm": true}, "SYSTEM_001")
	agree.Store(true)
	want(t, c.do("shell_execute", touch("yes", "user_confirm")), args{"status": "completed", "safety_evaluation.elicitation_result.status": "confirmed"})
	want(t, c.do("command_history_query", args{"analytics_type": "patterns"}),
		args{"analytics.confirmation_patterns.0.command_pattern": "touch", "analytics.confirmation_patterns.0.confirmation_rate": 1.0 / 3})
	judged(with(f, mode+"enhanced", "MCP_SHELL_ELICITATION=false"), &asked, &agree).wantFault("shell_execute", touch("no", "user_confirm"), "SYSTEM_001")
	serveShell(with(f, mode+"enhanced")).wantFault("shell_execute", args{"command": "touch no"}, "SYSTEM_001") // no sampling

	for settings, consulted := range map[string]int32{ // for a plain command and another
		mode + "enhanced-fast": 1, mode + "enhanced MCP_SHELL_SKIP_SAFE_COMMANDS=true": 1, mode + "enhanced MCP_SHELL_ENABLE_PATTERN_FILTERING=true": 1,
		mode + "enhanced-fast MCP_SHELL_BASIC_SAFE_CLASSIFICATION=false": 2, "MCP_SHELL_ENHANCED_MODE=true": 2, "MCP_SHELL_LLM_EVALUATION=true": 2,
		mode + "enhanced MCP_SHELL_LLM_EVALUATION=false": 0, mode + "permissive": 0,
	} {
		c := judged(with(f, strings.Fields(settings)...), &asked, &agree)
		asked.Store(0)
		c.run("pwd", nil)
		if c.run("true", nil); asked.Load() != consulted {
			t.Errorf("%s: the model was asked %d times, not %d", settings, asked.Load(), consulted)
		}
		c.Close()
	}
	c.wantFault("terminal_operate", args{"command": "touch no VERDICT_deny."}, "SYSTEM_001") // last, since the model sees history too
	if f.Exists("no") || !f.Exists("yes") {
		t.Error("what ran is not what was allowed")
	}
}

func TestEvaluatorOverHTTP(t *testing.T) {
	f := fixture(t, mode+"enhanced", "MCP_SHELL_LLM_API_KEY=dummy-key", "MCP_SHELL_LLM_MODEL=small")
	f.Env = append(f.Env, "MCP_VALIDATION_CRITERIA_PATH="+f.Write(f.Home+"/criteria.txt", "Be kind to files."))
	requests := make(chan string, 10)
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), "ponder") {
			<-r.Context().Done()
			return
		}
		requests <- fmt.Sprint(r.URL.Path, r.Header, string(body))
		const verdict = `{"verdict":"allow","reasoning":"fine"}`
		_ = json.NewEncoder(w).Encode(args{"choices": []args{{"message": args{"content": verdict}}}, "content": []args{{"type": "text", "text": verdict}}})
	}))
	defer model.Close()
	f.Env = append(f.Env, "MCP_SHELL_LLM_URL="+model.URL)
	for provider, path := range map[string]string{"openai": "/chat/completions", "custom": "/chat/completions", "anthropic": "/v1/messages"} {
		c := serveShell(with(f, "MCP_SHELL_LLM_PROVIDER="+provider), "--profile", "host")
		want(t, c.run("echo ${MCP_SHELL_LLM_API_KEY-unset}", nil), args{"stdout": "unset\n", "safety_evaluation.reasoning": "fine"})
		harness.Contains(t, <-requests, path, "dummy-key", `"small"`, "Be kind to files.")
	}
	r := serveShell(with(f, "MCP_SHELL_LLM_TIMEOUT=1")).wantFault("shell_execute", args{"command": "echo ponder"}, "SYSTEM_001")
	harness.Contains(t, r.Str("message"), "within 1s")
	wantStartupError(t, with(f, "MCP_SHELL_LLM_PROVIDER=custom", "MCP_SHELL_LLM_URL="), "MCP_SHELL_LLM_URL", "--tools", "mcp-shell-server")
}
