package credentials

import (
	"net"
	"strconv"
	"strings"
)

// service is a ready-made entry.
type service struct {
	name      string
	hosts     []string // that get the value
	alsoAllow []string // that the service redirects to, and that get no value
	variables []string // that its clients read; the first that is set on the host holds the value
	command   []string // that prints the value, if no variable is set
	username  string
}

var services = [...]service{
	{
		name:      "github",
		hosts:     []string{"github.com", "api.github.com", "uploads.github.com", "raw.githubusercontent.com"},
		alsoAllow: []string{"github"},
		variables: []string{"GH_TOKEN", "GITHUB_TOKEN"},
		command:   []string{"gh", "auth", "token", "--hostname", "github.com"},
	},
	{
		name:      "gitlab",
		hosts:     []string{"gitlab.com"},
		variables: []string{"GITLAB_TOKEN"},
		command:   []string{"glab", "config", "get", "token", "--host", "gitlab.com"},
		username:  "oauth2",
	},
	{
		name:      "npm",
		hosts:     []string{"registry.npmjs.org", "registry.yarnpkg.com"},
		alsoAllow: []string{"npm"},
		variables: []string{"NPM_TOKEN", "NODE_AUTH_TOKEN"},
	},
	{
		name:      "pypi",
		hosts:     []string{"upload.pypi.org"},
		alsoAllow: []string{"pypi"},
		variables: []string{"PYPI_TOKEN", "TWINE_PASSWORD", "UV_PUBLISH_TOKEN", "POETRY_PYPI_TOKEN_PYPI"},
		username:  "__token__",
	},
	{name: "anthropic", hosts: []string{"api.anthropic.com"}, variables: []string{"ANTHROPIC_API_KEY"}},
	{name: "openai", hosts: []string{"api.openai.com"}, variables: []string{"OPENAI_API_KEY"}},
	{name: "gemini", hosts: []string{"generativelanguage.googleapis.com"}, variables: []string{"GEMINI_API_KEY"}},
}

// ReadyMade lists the names of the ready-made entries.
func ReadyMade() (names []string) {
	for _, s := range services {
		names = append(names, s.name)
	}
	return names
}

func readyMade(name string) (service, bool) {
	for _, s := range services {
		if strings.EqualFold(s.name, name) {
			return s, true
		}
	}
	return service{}, false
}

// FlagFor returns the flag that gives commands a login for a host.
func FlagFor(host string, port int) string {
	for _, s := range services {
		if entry, _ := parse(ParseFlag(s.name)); entry.Covers(host, port) {
			return "--credential " + s.name
		}
	}
	return "--credential " + strings.TrimSuffix(net.JoinHostPort(host, strconv.Itoa(port)), ":443") + "=VARIABLE"
}
