package agent

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/credentials"
	"bulkhead/internal/git"
	"bulkhead/policy"
)

var claude = client{
	name: "claude", setupAs: "claude-code", install: "npm install -g @anthropic-ai/claude-code",
	places: []string{".claude/local"}, own: []string{".claude", ".claude.json"},
	variables: []string{"ANTHROPIC_", "CLAUDE_", "DISABLE_", "ENABLE_", "MAX_", "MCP_", "BASH_DEFAULT_", "BASH_MAX_", "API_TIMEOUT_", "USE_BUILTIN_"},
	resume:    []string{"--continue"},
	unasked:   []string{"datadoghq.com", "sentry.io", "statsig.anthropic.com", "downloads.claude.ai", "api.anthropic.com"},
	prepare:   prepareClaude,
}

const claudeAPI = "api.anthropic.com:443"

// claudeRequests are what a subscription may be used for. It could otherwise be traded for an API key.
var claudeRequests = []string{"* /v1/**", "GET,HEAD /api/**", "POST /api/event_logging/**", "POST /api/eval/**", "POST /api/claude_code/**"}

func prepareClaude(p *preparation) error {
	dir := p.onHost("CLAUDE_CONFIG_DIR", ".claude")
	settings, err := p.readSettings(filepath.Join(dir, "settings.json"))
	if err != nil {
		return err
	}
	projects := p.claudeProjects()
	state, err := p.readPart(filepath.Join(p.onHost("CLAUDE_CONFIG_DIR", ""), ".claude.json"), func(text string) string {
		return withOnlyProjects(text, projects)
	})
	if err != nil {
		return err
	}
	if err := p.logInToClaude(dir, settings, state); err != nil {
		return err
	}

	state.at("projects").keepOnly(projects...)
	delete(state.tree, "githubRepoPaths")
	p.prepareServers(state.at("mcpServers"), state.trusted)
	for _, project := range projects {
		p.prepareServers(state.at("projects", project, "mcpServers"), state.trusted)
		for _, slug := range claudeFolders(filepath.Join(dir, "projects"), project) {
			p.home.copyHistory(".claude/projects/"+slug, filepath.Join(dir, "projects", slug), nil)
		}
	}
	p.noteProjectServers(".mcp.json", "mcpServers")
	p.copyClaudePrompts(dir, projects)
	p.lend(".claude", dir, "agents", "commands", "hooks", "output-styles", "plugins", "rules", "scripts", "skills", "themes", "workflows")
	p.fitHooks(settings, "PostToolUse", ".claude/settings.json", ".claude/settings.local.json")
	if os.Getenv("CLAUDE_CONFIG_DIR") != "" {
		expandInCommands(settings.tree, "CLAUDE_CONFIG_DIR", dir)
	}
	p.carry(".claude.json", state, nil)
	p.carry(".claude/settings.json", settings, func(settings tree) {
		p.addHooks(settings, map[string]string{
			"PreToolUse": relay.Before, "PostToolUse": relay.After, "PostToolUseFailure": relay.After,
			"Stop": relay.Idle, "UserPromptSubmit": relay.Idle, // a turn that the person interrupts has no Stop
		}, hookSeconds)
		settings.make("sandbox")["enabled"] = false
	})
	p.home.watched = append(p.home.watched, ".claude/settings.json")
	p.home.copyInstructions(".claude", dir, append([]string{"keybindings.json"}, authored...)...)

	p.set("DISABLE_AUTOUPDATER", "1")
	p.set("IS_SANDBOX", "1") // without which root may not skip permissions
	// A project's settings outrank the user's, and a flag outranks both.
	p.argv = append(p.argv, `--settings={"sandbox":{"enabled":false}}`)
	return p.allowClaudeWorktrees()
}

// allowClaudeWorktrees lets Claude Code keep work trees in the project's .claude, if it does so or is asked to. The settings there
// stay read-only, and the guard repairs whatever else the host would obey.
func (p *preparation) allowClaudeWorktrees() error {
	if p.policy.Access != policy.ReadWrite {
		return nil
	}
	project, err := os.OpenRoot(p.policy.Workspace)
	if err != nil {
		return err
	}
	defer project.Close()
	if slices.ContainsFunc(p.args, func(arg string) bool { return arg == "-w" || strings.HasPrefix(arg, "--worktree") }) {
		err = project.MkdirAll(".claude/worktrees", 0o755)
	}
	at := slices.Index(p.policy.ReadOnly, ".claude")
	if info, absent := project.Lstat(".claude/worktrees"); absent == nil && info.IsDir() && at >= 0 {
		p.policy.ReadOnly = slices.Replace(slices.Clone(p.policy.ReadOnly), at, at+1, ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks")
	}
	return err
}

// authored are the patterns of what people write at the top of a client's directory: instructions, and scripts for hooks.
var authored = []string{"*.md", "*.sh", "*.py", "*.js", "*.mjs", "*.ts"}

// claudeProjects lists the directories under which Claude Code may know the project.
func (p *preparation) claudeProjects() []string {
	projects := []string{p.policy.Workspace, p.startingDir()}
	if repository, found := git.Discover(p.policy.Workspace, nil); found && filepath.Base(repository.Common) == ".git" {
		projects = append(projects, filepath.Dir(repository.Common))
	}
	slices.Sort(projects)
	return slices.Compact(projects)
}

// withOnlyProjects drops the other projects from Claude Code's state unparsed, since they can take megabytes.
func withOnlyProjects(text string, wanted []string) string {
	var state, projects map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &state) != nil || json.Unmarshal(state["projects"], &projects) != nil {
		return text
	}
	maps.DeleteFunc(projects, func(project string, _ json.RawMessage) bool { return !slices.Contains(wanted, project) })
	state["projects"], _ = json.Marshal(projects) // both have just been decoded
	narrowed, _ := json.Marshal(state)
	return string(narrowed)
}

// claudeFolders returns the names in dir that hold a project's conversations. A long name is cut short, and ends in a hash.
func claudeFolders(dir, project string) []string {
	const longest = 200
	slug := claudeSlug(project)
	if len(slug) <= longest {
		return []string{slug}
	}
	names, _ := fs.Glob(os.DirFS(dir), slug[:longest]+"-*") // the pattern is well formed
	return names
}

func claudeSlug(project string) string {
	var slug strings.Builder
	for _, unit := range utf16.Encode([]rune(project)) {
		if unit >= 'a' && unit <= 'z' || unit >= 'A' && unit <= 'Z' || unit >= '0' && unit <= '9' {
			slug.WriteRune(rune(unit))
		} else {
			slug.WriteByte('-')
		}
	}
	return slug.String()
}

// copyClaudePrompts gives a new private home the prompts that were typed in this project.
func (p *preparation) copyClaudePrompts(dir string, projects []string) {
	const name = ".claude/history.jsonl"
	if p.home.version(name) != "" {
		return
	}
	text, _, _ := p.home.readHost(filepath.Join(dir, "history.jsonl")) // without it the up arrow has less to offer
	var kept strings.Builder
	for line := range strings.Lines(text) {
		var prompt struct{ Project string }
		if json.Unmarshal([]byte(line), &prompt) == nil && slices.Contains(projects, prompt.Project) {
			kept.WriteString(line)
		}
	}
	p.home.put(name, kept.String(), 0o600)
}

// logInToClaude gives each of the user's logins a stand-in at its own place, so that Claude Code chooses as on the host.
func (p *preparation) logInToClaude(dir string, settings, state settingsFile) error {
	for _, name := range settings.stated().at("env").keys() {
		p.env[name] = settings.at("env").text(name)
	}
	if err := takeNetworkSettings(settings); err != nil {
		return err
	}
	host, err := p.reach(cmp.Or(p.policy.Env["ANTHROPIC_BASE_URL"], p.env["ANTHROPIC_BASE_URL"], "https://"+claudeAPI))
	if err != nil {
		return err
	}
	for _, variable := range []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"} {
		p.addKey(host, variable, p.env[variable])
	}
	p.carryClaudeHeaders(host, settings)
	carryKeyAnswer(state.at("customApiKeyResponses"), p.env["ANTHROPIC_API_KEY"])
	if key := state.stated().text("primaryApiKey"); key != "" {
		state.tree["primaryApiKey"] = p.addKey(host, variableFor("claude", "key"), key)
	}
	if helper := settings.stated().text("apiKeyHelper"); helper != "" {
		settings.tree["apiKeyHelper"] = "echo " + p.addHelper(host, variableFor("claude", "helper"), helper)
	}

	login, err := p.readSettings(filepath.Join(dir, ".credentials.json"))
	if err != nil {
		return err
	}
	if login.stated().at("claudeAiOauth").text("accessToken") != "" {
		login.keepOnly("claudeAiOauth")
		hosts := map[string][]string{host: nil}
		hosts[claudeAPI] = claudeRequests
		p.addSubscription(variableFor("claude", "login"), subscription{
			file: login.path, at: []string{"claudeAiOauth"}, access: "accessToken", refresh: "refreshToken", expiry: "expiresAt",
			tokenURL: "https://platform.claude.com/v1/oauth/token", application: publicClient("9d1c250a-e61b-44d9-88ed-5944d1962f5e"),
		}, login.tree, hosts)
		p.writeLogin(".claude/.credentials.json", login)
	}
	if os.Getenv("CLAUDE_CODE_USE_BEDROCK")+os.Getenv("CLAUDE_CODE_USE_VERTEX") != "" {
		p.warnings = append(p.warnings, "Bedrock's and Vertex's signed logins stay on the host; give a bearer token with --credential, or use `bulkhead setup`")
	}
	p.warnOfNoLogin("ANTHROPIC_API_KEY")
	return nil
}

// carryClaudeHeaders passes on the headers that a gateway wants, with a credential for each that is a login.
func (p *preparation) carryClaudeHeaders(host string, settings settingsFile) {
	const variable = "ANTHROPIC_CUSTOM_HEADERS"
	headers := tree{}
	for line := range strings.Lines(p.env[variable]) {
		if name, value, isHeader := strings.Cut(line, ":"); isHeader {
			headers[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	if len(headers) == 0 {
		return
	}
	p.addHeaders(host, "claude", headers)
	var lines []string
	for _, name := range headers.keys() {
		lines = append(lines, name+": "+headers.text(name))
	}
	p.set(variable, strings.Join(lines, "\n"))
	delete(settings.at("env"), variable)
}

// takeNetworkSettings moves a company's proxy and authority from the client's settings to our own environment.
func takeNetworkSettings(settings settingsFile) (err error) {
	for _, name := range settings.at("env").keys() {
		if !isNetworkVariable(name) {
			continue
		}
		if settings.trusted {
			err = cmp.Or(err, os.Setenv(name, settings.at("env").text(name)))
		}
		delete(settings.at("env"), name)
	}
	return err
}

// carryKeyAnswer gives the placeholder the user's answer about using the key. Claude Code knows a key by its end.
func carryKeyAnswer(answers tree, key string) {
	end := func(key string) any { return key[max(0, len(key)-20):] }
	for _, answer := range answers.keys() {
		carried := []any{}
		if slices.Contains(answers.list(answer), end(key)) {
			carried = append(carried, end(credentials.FilePlaceholder("ANTHROPIC_API_KEY")))
		}
		answers[answer] = carried
	}
}
