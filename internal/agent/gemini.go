package agent

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

var gemini = client{
	name: "gemini", setupAs: "gemini", install: "npm install -g @google/gemini-cli",
	own: []string{".gemini", ".agents"}, variables: []string{"GEMINI_", "GOOGLE_GEMINI_", "GOOGLE_GENAI_", "GOOGLE_CLOUD_", "GOOGLE_VERTEX_", "CODE_ASSIST_"},
	resume:  []string{"--resume", "latest"},
	unasked: []string{"play.googleapis.com"},
	prepare: prepareGemini,
}

func prepareGemini(p *preparation) error {
	dir := filepath.Join(p.onHost("GEMINI_CLI_HOME", ""), ".gemini")
	settings, err := p.readSettings(filepath.Join(dir, "settings.json"))
	if err != nil {
		return err
	}
	p.set("GEMINI_SANDBOX", "false")
	if err := cmp.Or(p.loadDotenv(filepath.Join(dir, ".env")), p.logInToGemini(dir), p.copyGeminiHistory(dir)); err != nil {
		return err
	}
	p.prepareServers(settings.at("mcpServers"), settings.trusted)
	p.noteProjectServers(".gemini/settings.json", "mcpServers")
	p.lend(".gemini", dir, "agents", "commands", "extensions", "hooks", "policies", "skills")
	p.lend(".agents", filepath.Join(p.dirs.Home, ".agents"), "skills")
	p.fitHooks(settings, "AfterTool", ".gemini/settings.json")
	p.carry(".gemini/settings.json", settings, func(settings tree) {
		p.addHooks(settings, map[string]string{"BeforeTool": relay.Before, "AfterTool": relay.After, "AfterAgent": relay.Idle}, hookSeconds*1000)
		settings.make("hooksConfig")["notifications"] = false
		settings.make("tools")["sandbox"] = false
		settings.make("security")["toolSandboxing"] = false
		settings.make("general")["enableAutoUpdate"] = false
		settings.make("general")["enableAutoUpdateNotification"] = false
	})
	p.home.watched = append(p.home.watched, ".gemini/settings.json")
	p.home.copyInstructions(".gemini", dir, append([]string{"keybindings.json"}, authored...)...)
	return p.carryPlain(".gemini", dir, "trustedFolders.json", "trusted_hooks.json", "google_accounts.json", "state.json", "mcp-server-enablement.json")
}

// copyGeminiHistory copies the conversations of the projects in the workspace, which Gemini CLI knows by short names.
func (p *preparation) copyGeminiHistory(dir string) error {
	registry, err := p.readSettings(filepath.Join(dir, "projects.json"))
	if err != nil {
		return err
	}
	inside, _ := formatOf("").parse(p.home.read(".gemini/projects.json")) // if it is damaged, the host's names hold
	projects := registry.make("projects")
	for _, project := range projects.keys() {
		onHost := projects.text(project)
		name := cmp.Or(inside.at("projects").text(project), onHost)
		if !policy.Beneath(project, p.policy.Workspace) || !filepath.IsLocal(onHost) || name != filepath.Base(name) || !filepath.IsLocal(name) {
			delete(projects, project)
			continue
		}
		projects[project] = name
		p.home.copyHistory(".gemini/tmp/"+name, filepath.Join(dir, "tmp", onHost), nil)
	}
	p.carry(".gemini/projects.json", registry, nil)
	return nil
}

func (p *preparation) logInToGemini(dir string) error {
	base := func(variable, usual string) string { return cmp.Or(p.policy.Env[variable], p.env[variable], usual) }
	host, err := p.reach(base("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"))
	if err != nil {
		return err
	}
	p.addKey(host, "GEMINI_API_KEY", p.env["GEMINI_API_KEY"])
	if p.env["GOOGLE_API_KEY"] != "" {
		vertex, err := hostOf(base("GOOGLE_VERTEX_BASE_URL", "https://aiplatform.googleapis.com"))
		if err != nil {
			return err
		}
		p.addKey(host, "GOOGLE_API_KEY", p.env["GOOGLE_API_KEY"])
		p.addKey(vertex, "GOOGLE_API_KEY", p.env["GOOGLE_API_KEY"])
	}

	login, err := p.readSettings(filepath.Join(dir, "oauth_creds.json"))
	if err != nil {
		return err
	}
	if login.stated().text("access_token") != "" {
		assist, err := hostOf(base("CODE_ASSIST_ENDPOINT", "https://cloudcode-pa.googleapis.com"))
		if err != nil {
			return err
		}
		// The token is good for all of the user's Google Cloud, so it goes to these alone.
		hosts := map[string][]string{"oauth2.googleapis.com:443": {"POST /tokeninfo"}, "www.googleapis.com:443": {"GET /oauth2/v2/userinfo"}}
		hosts[assist] = nil
		login.keepOnly("access_token", "refresh_token", "expiry_date", "token_type", "scope")
		p.addSubscription(variableFor("gemini", "login"), subscription{
			file: login.path, access: "access_token", refresh: "refresh_token", expiry: "expiry_date",
			tokenURL: "https://oauth2.googleapis.com/token", application: p.geminiApplication, asForm: true,
		}, login.tree, hosts)
		p.writeLogin(".gemini/oauth_creds.json", login)
	}
	p.warnOfNoLogin("GEMINI_API_KEY")
	return nil
}

// geminiApplication reads the client's id and public secret from its installed code. Google renews a login only for those.
func (p *preparation) geminiApplication() (map[string]string, error) {
	pattern := regexp.MustCompile(`OAUTH_CLIENT_ID = ["']([^"']+)["'];\s*(?:var|const) OAUTH_CLIENT_SECRET = ["']([^"']+)`)
	scripts, _ := filepath.Glob(mounts.Quote(filepath.Dir(mounts.RealPath(p.program))) + "/*.js") // the pattern is well formed
	for _, script := range scripts {
		code, _ := os.ReadFile(script) // another may have it
		if match := pattern.FindSubmatch(code); match != nil {
			return map[string]string{"client_id": string(match[1]), "client_secret": string(match[2])}, nil
		}
	}
	return nil, errors.New("the client's id was not found beside " + p.program)
}
