package agent

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"bulkhead/backends"
	"bulkhead/internal/denials"
	"bulkhead/internal/mask"
)

// This file chooses the variables that a client gets.

// terminalVariables tell a client what its terminal can do.
var terminalVariables = []string{
	"TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINAL_EMULATOR", "COLORFGBG", "FORCE_COLOR", "VTE_VERSION", "KONSOLE_VERSION",
	"KITTY_WINDOW_ID", "WT_SESSION", "TMUX", "TMUX_PANE", "STY", "ZELLIJ", "SSH_TTY",
}

// hostVariables are the patterns of the names that are true only on the host.
var hostVariables = []string{
	// Inside, each client finds its files at the usual place.
	"CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR", "CODEX_HOME", "CODEX_SQLITE_HOME", "GEMINI_CLI_HOME",
	"OPENCODE_DB", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG",
	// An agent or an editor tells these to what it starts. The client would take that session for its own.
	"CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_CHILD_*", "CLAUDE_CODE_EXECPATH",
	"CLAUDE_CODE_STARTER_*", "CLAUDE_CODE_PERSONS_*", "CLAUDE_EFFORT",
	"CLAUDE_CODE_SSE_PORT", "CLAUDE_CODE_MESSAGING_*", "CLAUDE_ENV_FILE", "CLAUDE_PID", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_*",
	"CODEX_SANDBOX*", "CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_TOOL_CALL_ID", "CODEX_CI", "CODEX_VERSION", "CODEX_MANAGED_*",
	"GEMINI_CLI", "GEMINI_CLI_IN_SHELL", "GEMINI_CLI_IDE_*", "GEMINI_CLI_NO_RELAUNCH", "GEMINI_PROJECT_DIR", "GEMINI_SESSION_ID", "OPENCODE_PID",
}

// networkVariables name a company's proxy and authority. Inside they would replace ours, which is the only way out.
var networkVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS"}

func isNetworkVariable(name string) bool {
	return slices.Contains(networkVariables, strings.ToUpper(name))
}

func isHostVariable(name string) bool {
	return slices.ContainsFunc(hostVariables, func(pattern string) bool { return matches(pattern, name) })
}

func environment() map[string]string {
	env := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// set gives the client a variable, unless the operator has.
func (p *preparation) set(name, value string) {
	if _, stated := p.policy.Env[name]; !stated {
		p.policy.Env[name] = value
	}
}

// passVariables carries the client's own variables over, less their logins.
func (p *preparation) passVariables() {
	for name, value := range p.env {
		isOwn := slices.ContainsFunc(p.client.variables, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if _, stated := p.policy.Env[name]; stated || !isOwn || isHostVariable(name) {
			continue
		}
		// Logins are JSON in some, such as OPENCODE_AUTH_CONTENT.
		if withoutLogin(name, value) == value && !hasToken(value) {
			p.set(name, value)
		} else if !p.hasCredential(name) && !strings.HasSuffix(name, "_KEY") && !strings.HasSuffix(name, "_TOKEN") {
			// A key that is not in use is no loss, but this may be a setting that the client would silently lack.
			rule := "it seems to hold a login, and was withheld from " + p.client.name
			p.needs = append(p.needs, backends.Denial{Kind: "login", Target: name, Rule: rule, Fix: "--env " + name, Confidence: denials.Confirmed})
		}
	}
}

// loadDotenv adds the variables of a client's own .env file to those that it would have, and passes on all but the logins.
func (p *preparation) loadDotenv(path string) error {
	text, trusted, err := p.home.readHost(path)
	if !trusted {
		return err
	}
	for name, value := range mask.Variables(text) {
		if _, isSet := p.env[name]; isSet {
			continue
		}
		p.env[name] = value
		if isNetworkVariable(name) { // our proxy goes through it
			err = cmp.Or(err, os.Setenv(name, value))
		} else if withoutLogin(name, value) == value && !isHostVariable(name) {
			p.set(name, value)
		}
	}
	return err
}

// keepPathInLoginShells is for clients that run commands in a login shell. The system's profile resets PATH there, and the
// user's own, which would mend that, is not in the private home.
func (p *preparation) keepPathInLoginShells() {
	const profile = "# Written by `bulkhead agent`.\nPATH=${BULKHEAD_PATH:-$PATH}\n[ ! -f ~/.profile ] || . ~/.profile\n"
	p.set("BULKHEAD_PATH", cmp.Or(p.policy.Env["PATH"], os.Getenv("PATH")))
	for _, name := range []string{".bash_profile", ".zprofile"} {
		if p.home.version(name) == "" {
			p.home.put(name, profile, 0o600)
		}
	}
}
