package agent

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/agent/relay"
	"bulkhead/internal/credentials"
	"bulkhead/internal/setup"
)

var opencode = client{
	name: "opencode", setupAs: "opencode", install: "npm install -g opencode-ai",
	places: []string{".opencode/bin"}, own: []string{".config/opencode", ".local/share/opencode", ".claude", ".agents"},
	variables: []string{"OPENCODE_"}, resume: []string{"--continue"},
	unasked: []string{"models.dev", "models.opencode.ai"},
	prepare: prepareOpencode,
}

var (
	//go:embed opencode_plugin.js
	opencodePlugin string
	//go:embed opencode_history.js
	opencodeHistory string
)

func prepareOpencode(p *preparation) error {
	const place = ".config/opencode"
	dir := filepath.Join(p.onHost("XDG_CONFIG_HOME", ".config"), "opencode")
	data := filepath.Join(p.onHost("XDG_DATA_HOME", ".local/share"), "opencode")
	cache := filepath.Join(p.onHost("XDG_CACHE_HOME", ".cache"), "opencode")
	var files []settingsFile
	for _, name := range []string{"config.json", "opencode.json", "opencode.jsonc"} {
		file, err := p.readSettings(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	if err := p.logInToOpencode(data, cache, files); err != nil {
		return err
	}
	for _, file := range files {
		name := filepath.Join(place, filepath.Base(file.path))
		p.prepareServers(file.at("mcp"), file.trusted)
		p.carry(name, file, nil)
		p.home.watched = append(p.home.watched, name)
	}
	p.noteProjectServers("opencode.json", "mcp")
	p.noteProjectServers("opencode.jsonc", "mcp")

	p.home.copyInstructions(place, dir, "*.md", "package.json", "package-lock.json", "bun.lock")
	p.lend(place, dir, "agent", "agents", "command", "commands", "modes", "node_modules", "skill", "skills", "themes", "tool", "tools")
	p.copyOpencodePlugins(place, dir)
	p.home.copyInstructions(".claude", filepath.Join(p.dirs.Home, ".claude"), "CLAUDE.md")
	p.lend(".claude", filepath.Join(p.dirs.Home, ".claude"), "skills")
	p.lend(".agents", filepath.Join(p.dirs.Home, ".agents"), "skills")
	p.lend(".cache/opencode", cache, "bin", "packages")
	p.home.copyHistory(".cache/opencode/models.json", filepath.Join(cache, "models.json"), nil)
	p.set("OPENCODE_DISABLE_AUTOUPDATE", "1")
	p.copyOpencodeHistory(cmp.Or(os.Getenv("OPENCODE_DB"), "opencode.db"), data)
	state := filepath.Join(p.onHost("XDG_STATE_HOME", ".local/state"), "opencode")
	return cmp.Or(p.carryPlain(place, dir, "tui.json", "tui.jsonc"), p.carryPlain(".local/state/opencode", state, "model.json", "kv.json"))
}

// copyOpencodePlugins copies the user's plugins, which must lie beside their packages, and adds ours.
func (p *preparation) copyOpencodePlugins(place, dir string) {
	for _, name := range []string{"plugin", "plugins"} {
		p.home.copyHistory(filepath.Join(place, name), filepath.Join(dir, name), func(path string) bool { return !setup.Owns("opencode", filepath.Base(path)) })
	}
	// With any plugin, opencode waits at each start for npm to install a package there.
	if !p.allows(fetchers["npx"].host, 443).Allowed {
		p.home.write(place+"/.npmrc", "offline=true\n")
	}
	command, _ := json.Marshal([]string{p.self, relay.Arg}) // plain data
	p.home.write(place+"/plugins/bulkhead-agent.js", strings.Replace(opencodePlugin, `["COMMAND"]`, string(command), 1))
}

// copyOpencodeHistory carries this project's conversations over. They share a database with other projects' and with logins,
// so opencode's own runtime picks them out: on the host from the user's database, and in the sandbox into the sandbox's.
func (p *preparation) copyOpencodeHistory(database, data string) {
	const name = ".local/share/opencode/from-host.db"
	source, _ := p.home.find(p.dirs.Path(database, data))
	var version string
	for _, path := range []string{source, source + "-wal"} {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			version += versionOf(info) + " "
		}
	}
	p.home.now[name] = p.home.before[name]
	if version != "" && version != p.home.before[name].From {
		if picked, err := p.exportOpencodeHistory(source); err != nil {
			p.warnings = append(p.warnings, "the conversations that opencode held on the host are not there: "+err.Error())
		} else {
			p.home.put(name, string(picked), 0o600)
			p.home.now[name] = stamp{From: version}
		}
	}
	if p.home.version(name) != "" {
		const script = ".bulkhead/opencode-history.js"
		const importFirst = `(cd && BUN_BE_BUN=1 "$1" ./` + script + ` import ` + name + `); exec "$@"`
		p.home.write(script, opencodeHistory)
		p.argv = slices.Insert(p.argv, 0, "/bin/sh", "-c", importFirst, "sh")
	}
}

func (p *preparation) exportOpencodeHistory(source string) ([]byte, error) {
	scratch, err := os.MkdirTemp("", "bulkhead-opencode-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	script, picked := filepath.Join(scratch, "history.js"), filepath.Join(scratch, "picked.db")
	if err := os.WriteFile(script, []byte(opencodeHistory), 0o600); err != nil {
		return nil, err
	}
	fitted := p.policy.Clone()
	fitted.Write = p.home.writable
	// The workspace goes in as input, since the runner takes an argument there for a script of the sandbox's.
	argv := []string{"env", "BUN_BE_BUN=1", p.program, script, "export", picked, source}
	if _, err := credentials.Runner(fitted)(context.Background(), argv, p.policy.Workspace); err != nil {
		return nil, err
	}
	return os.ReadFile(picked)
}

// opencodeProvider is what the catalogue says of a provider.
type opencodeProvider struct {
	API string
	Env []string
}

// opencodeProviders are those whose address is in opencode's code, and not in its catalogue.
var opencodeProviders = map[string]opencodeProvider{
	"anthropic":  {"https://api.anthropic.com", []string{"ANTHROPIC_API_KEY"}},
	"openai":     {"https://api.openai.com", []string{"OPENAI_API_KEY"}},
	"google":     {"https://generativelanguage.googleapis.com", []string{"GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"}},
	"opencode":   {"https://opencode.ai", []string{"OPENCODE_API_KEY"}},
	"openrouter": {"https://openrouter.ai", []string{"OPENROUTER_API_KEY"}},
	"groq":       {"https://api.groq.com", []string{"GROQ_API_KEY"}},
	"mistral":    {"https://api.mistral.ai", []string{"MISTRAL_API_KEY"}},
	"xai":        {"https://api.x.ai", []string{"XAI_API_KEY"}},
	"deepseek":   {"https://api.deepseek.com", []string{"DEEPSEEK_API_KEY"}},
	"cerebras":   {"https://api.cerebras.ai", []string{"CEREBRAS_API_KEY"}},
}

// findOpencodeProvider reads the catalogue, which is large, only for a provider that is not a usual one.
func (p *preparation) findOpencodeProvider(id, cache string) opencodeProvider {
	if provider, usual := opencodeProviders[id]; usual {
		return provider
	}
	var catalogue map[string]opencodeProvider
	if text, trusted, _ := p.home.readHost(filepath.Join(cache, "models.json")); trusted {
		_ = json.Unmarshal([]byte(text), &catalogue) // without it the provider is unknown
	}
	return catalogue[id]
}

func (p *preparation) logInToOpencode(data, cache string, files []settingsFile) error {
	logins, err := p.readSettings(filepath.Join(data, "auth.json"))
	if err != nil {
		return err
	}
	ids := append(logins.stated().keys(), slices.Collect(maps.Keys(opencodeProviders))...)
	for _, file := range files {
		ids = append(ids, file.stated().at("provider").keys()...)
	}
	slices.Sort(ids)
	var kept []string
	for _, id := range slices.Compact(ids) {
		provider := p.findOpencodeProvider(id, cache)
		host, err := p.logInToOpencodeProvider(id, provider, files)
		if err != nil {
			return err
		}
		if p.carryOpencodeLogin(id, host, logins) {
			kept = append(kept, id)
		}
	}
	logins.keepOnly(kept...)
	p.writeLogin(".local/share/opencode/auth.json", logins)
	if len(p.policy.Net.Credentials)+len(p.policy.Net.AllowHosts) == 0 { // its makers' free models need no login
		p.policy.Net.AllowHosts = []string{"opencode.ai"}
	}
	return nil
}

// logInToOpencodeProvider deals with a provider's logins in settings and variables, and returns its host or "".
func (p *preparation) logInToOpencodeProvider(id string, provider opencodeProvider, files []settingsFile) (host string, err error) {
	address := p.env[strings.ToUpper(id)+"_BASE_URL"]
	if address != "" {
		p.set(strings.ToUpper(id)+"_BASE_URL", address)
	}
	for _, file := range files {
		stated := file.stated().at("provider", id)
		address = cmp.Or(stated.at("options").text("baseURL"), stated.text("api"), address)
		provider.Env = append(stated.texts("env"), provider.Env...)
	}
	if match := reference().FindStringSubmatch(address); match != nil && match[2] != "" {
		address = p.env[match[2]]
		p.set(match[2], address)
	}
	if address != "" {
		host, err = p.reach(address)
	} else {
		host, _ = hostOf(provider.API) // the catalogue has none for a cloud's signed requests
	}
	if host == "" {
		return "", err
	}
	for _, variable := range provider.Env {
		p.addKey(host, variable, p.env[variable])
	}
	for _, file := range files {
		options := file.stated().at("provider", id, "options")
		if key := options.text("apiKey"); key != "" {
			options["apiKey"] = p.addSetting(host, variableFor(id, "setting"), key)
		}
		p.addHeaders(host, id, options.at("headers"))
	}
	return host, nil
}

// carryOpencodeLogin turns what `opencode auth login` stored for a provider into a stand-in, and reports whether it could.
func (p *preparation) carryOpencodeLogin(id, host string, logins settingsFile) bool {
	login := logins.stated().at(id)
	switch kind := login.text("type"); {
	case login == nil:
		return false
	case kind == "api" && host != "":
		login.keepOnly("type", "key")
		login["key"] = p.addKey(host, variableFor(id, "key"), login.text("key"))
	case kind == "oauth" && id == "openai":
		p.addSubscription(variableFor(id, "login"), subscription{
			file: logins.path, at: []string{id}, access: "access", refresh: "refresh", expiry: "expires",
			tokenURL: "https://auth.openai.com/oauth/token", application: publicClient(openAIClientID), asForm: true,
		}, logins.tree, map[string][]string{"chatgpt.com:443": chatGPTRequests})
	case kind == "oauth" && id == "github-copilot" && login.text("enterpriseUrl") == "": // its token does not expire
		login["refresh"] = p.addKey("api.githubcopilot.com:443", variableFor(id, "login"), login.text("refresh"))
		login["access"] = login["refresh"]
	default:
		p.warnings = append(p.warnings, "opencode's login for "+id+" stays on the host, since it is of a kind that the proxy cannot add; use an API key")
		return false
	}
	return true
}
