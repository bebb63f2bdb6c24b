package agent

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/mounts"
	"bulkhead/internal/setup"
	"bulkhead/policy"
)

var codex = client{
	name: "codex", setupAs: "codex", install: "npm install -g @openai/codex",
	own: []string{".codex", ".agents"}, variables: []string{"CODEX_", "OPENAI_"}, resume: []string{"resume", "--last"},
	unasked: []string{"ab.chatgpt.com", "sentry.io"}, atStart: []string{"github.com", "chatgpt.com", "raw.githubusercontent.com"},
	prepare: prepareCodex,
}

const openAIClientID = "app_EMoamEEZ73f0CkXaXp7hrann"

func prepareCodex(p *preparation) error {
	dir := p.onHost("CODEX_HOME", ".codex")
	settings, err := p.readSettings(filepath.Join(dir, "config.toml"))
	if err != nil {
		return err
	}
	hooks, err := p.readSettings(filepath.Join(dir, "hooks.json"))
	if err != nil {
		return err
	}
	if err := cmp.Or(p.loadDotenv(filepath.Join(dir, ".env")), p.logInToCodex(dir, settings)); err != nil {
		return err
	}
	p.prepareServers(settings.at("mcp_servers"), settings.trusted)
	p.noteProjectServers(".codex/config.toml", "mcp_servers")

	p.lend(".codex", dir, "agents", "hooks", "plugins", "prompts", "rules", "skills", "themes")
	p.lend(".agents", filepath.Join(p.dirs.Home, ".agents"), "skills")
	p.fitHooks(settings, "PostToolUse", ".codex/config.toml")
	p.fitHooks(hooks, "PostToolUse", ".codex/hooks.json")

	events := map[string]string{"PreToolUse": relay.Before, "PostToolUse": relay.After, "Stop": relay.Idle}
	usesPlugins := len(settings.at("plugins")) > 0 && settings.at("features")["plugins"] != false
	var positions map[string]int
	p.carry(".codex/hooks.json", hooks, func(hooks tree) { positions = p.addHooks(hooks, events, hookSeconds) })
	p.carry(".codex/config.toml", settings, func(settings tree) {
		p.trustCodexHooks(settings.make("hooks", "state"), dir, events, positions)
		settings["cli_auth_credentials_store"] = "file"
		settings["check_for_update_on_startup"] = false
		settings.make("features")["plugins"] = usesPlugins // or it would try to fetch their catalogue
		delete(settings, "default_permissions")            // which would turn its sandbox on
		delete(settings, "sqlite_home")
		delete(settings, "log_dir")
	})
	profiles, _ := filepath.Glob(filepath.Join(mounts.Quote(dir), "*.config.toml")) // the pattern is well formed
	for _, profile := range profiles {
		if err := p.carryPlain(".codex", dir, filepath.Base(profile)); err != nil {
			return err
		}
	}
	p.home.watched = append(p.home.watched, ".codex/config.toml", ".codex/hooks.json")
	p.home.copyInstructions(".codex", dir, authored...)
	if p.home.copyHistory(".codex/sessions", filepath.Join(dir, "sessions"), p.isCodexSessionHere) {
		p.retireCodexIndex()
	}

	p.argv = append(p.argv, "-c", "sandbox_mode=danger-full-access")
	return nil
}

// trustCodexHooks notes our hooks as accepted, and keeps the user's accepted. Codex knows a hook by its file's path, which
// depends on whether the sandbox can show the private home at the real one's.
func (p *preparation) trustCodexHooks(state tree, hostDir string, events map[string]string, positions map[string]int) {
	for _, home := range []string{p.dirs.Home, mounts.RealPath(p.dirs.Home), p.home.root.Name()} {
		dir := filepath.Join(home, ".codex")
		for _, key := range state.keys() {
			if rest, isUsers := strings.CutPrefix(key, mounts.RealPath(hostDir)+"/"); isUsers {
				state[dir+"/"+rest] = state[key]
			}
		}
		for name, inRecords := range map[string]string{"PreToolUse": "pre_tool_use", "PostToolUse": "post_tool_use", "Stop": "stop"} {
			key, hash := setup.CodexTrust(dir+"/hooks.json", inRecords, positions[name], p.hookCommand(events[name]))
			state[key] = map[string]any{"trusted_hash": hash}
		}
	}
}

// retireCodexIndex has Codex list its conversations anew, which it does only when it has no index.
func (p *preparation) retireCodexIndex() {
	for _, pattern := range []string{".codex/state_*.sqlite", ".codex/state_*.sqlite-wal", ".codex/state_*.sqlite-shm"} {
		names, _ := fs.Glob(p.home.root.FS(), pattern) // the pattern is well formed
		for _, name := range names {
			_ = p.home.root.Rename(name, name+".old") // if it stays, the new conversations can still be resumed by their ids
		}
	}
}

// isCodexSessionHere reads the first line of a conversation, which says where it was held.
func (p *preparation) isCodexSessionHere(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var first struct{ Payload struct{ Cwd string } }
	_ = json.NewDecoder(bufio.NewReader(io.LimitReader(file, 1<<20))).Decode(&first) // otherwise it names no directory
	return policy.Beneath(first.Payload.Cwd, p.policy.Workspace)
}

func (p *preparation) logInToCodex(dir string, settings settingsFile) error {
	stated := settings.stated()
	usesOpenAI := stated.at("model_providers", stated.text("model_provider")) == nil
	ownURL := cmp.Or(stated.text("openai_base_url"), p.policy.Env["OPENAI_BASE_URL"], p.env["OPENAI_BASE_URL"])
	for _, name := range stated.at("model_providers").keys() {
		provider := stated.at("model_providers", name)
		if err := p.logInToCodexProvider(name, provider); err != nil {
			return err
		}
		if name == stated.text("model_provider") && provider["requires_openai_auth"] == true {
			usesOpenAI, ownURL = true, provider.text("base_url")
		}
	}
	if !usesOpenAI {
		return nil
	}

	login, err := p.readSettings(filepath.Join(dir, "auth.json"))
	if err != nil {
		return err
	}
	host, err := hostOf(cmp.Or(ownURL, "https://api.openai.com"))
	if err != nil {
		return err
	}
	for _, variable := range []string{"CODEX_API_KEY", "OPENAI_API_KEY"} {
		p.addKey(host, variable, p.env[variable])
	}
	if ownURL != "" {
		p.policy.Net.AllowHosts = append(p.policy.Net.AllowHosts, host)
	}
	login.stated().keepOnly("auth_mode", "OPENAI_API_KEY", "tokens")
	if key := login.stated().text("OPENAI_API_KEY"); key != "" {
		login.tree["OPENAI_API_KEY"] = p.addKey(host, variableFor("codex", "key"), key)
	}
	if login.stated().at("tokens").text("access_token") != "" {
		hosts := map[string][]string{"chatgpt.com:443": chatGPTRequests, "*.chatgpt.com:443": chatGPTRequests} // some workspaces have a region
		for _, address := range []string{ownURL, stated.text("chatgpt_base_url")} {
			if host, err := hostOf(address); err == nil && hosts[host] == nil {
				hosts[host] = nil
			}
		}
		p.addSubscription(variableFor("codex", "login"), codexSubscription(login.path), login.tree, hosts)
		noteCodexRenewal(login.tree)
	}
	if len(login.stated()) > 0 {
		p.writeLogin(".codex/auth.json", login)
	}
	p.warnOfNoLogin("CODEX_API_KEY")
	return nil
}

// chatGPTRequests keep a subscription to what Codex does with it, and from the user's other conversations.
var chatGPTRequests = []string{"* /backend-api/codex/**", "* /backend-api/wham/**", "* /backend-api/ps/**", "GET /backend-api/plugins/**", "GET /backend-api/connectors/**"}

func codexSubscription(path string) subscription {
	return subscription{
		file: path, at: []string{"tokens"}, access: "access_token", refresh: "refresh_token", identity: "id_token",
		tokenURL: "https://auth.openai.com/oauth/token", application: publicClient(openAIClientID), renewed: noteCodexRenewal,
	}
}

func noteCodexRenewal(login tree) { login["last_refresh"] = time.Now().UTC().Format(time.RFC3339) }

// logInToCodexProvider deals with one of the user's own providers. Any may be chosen by a flag, so each gets its login.
func (p *preparation) logInToCodexProvider(name string, provider tree) error {
	if provider.text("base_url") == "" {
		return nil
	}
	host, err := p.reach(provider.text("base_url"))
	if err != nil {
		return err
	}
	variables := provider.texts("env_key")
	for _, header := range provider.at("env_http_headers").keys() {
		variables = append(variables, provider.at("env_http_headers").text(header))
	}
	for _, variable := range variables {
		p.addKey(host, variable, p.env[variable])
	}
	p.addHeaders(host, name, provider.at("http_headers"))
	if token := provider.text("experimental_bearer_token"); token != "" {
		provider["experimental_bearer_token"] = p.addKey(host, variableFor(name, "token"), token)
	}
	if auth := provider.at("auth"); auth.text("command") != "" {
		helper := policy.Credential{Host: host, Variable: variableFor(name, "helper"), Command: append(auth.texts("command"), auth.texts("args")...)}
		p.withholdHelper(helper.Command...)
		auth["command"], auth["args"] = "echo", []any{p.addCredential(helper, nil)}
		delete(auth, "cwd")
	}
	return nil
}
