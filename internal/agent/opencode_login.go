package agent

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// This file finds opencode's logins, of which it has one for each provider.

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
