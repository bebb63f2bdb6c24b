package setup

import (
	"os"
	"path"
	"slices"
	"strings"

	"bulkhead/internal/credentials"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// serverVariables are what a server reads whatever its policy is.
const serverVariables = `XDG_RUNTIME_DIR TMPDIR SSH_AUTH_SOCK GNUPGHOME DOCKER_CONFIG REGISTRY_AUTH_FILE KUBECONFIG
	HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR
	BULKHEAD_KUBE_* GIT_CONFIG_KEY_* GIT_CONFIG_VALUE_*`

// Variables names all that a server with this policy takes from its environment. passed are the values of --env.
// No client takes a pattern, so a pattern gives the names that are set now.
func Variables(p policy.Policy, passed []string) (names []string) {
	wanted := slices.Concat(strings.Fields(serverVariables), workspace.Variables(), p.PassEnv, passed, []string{p.Evaluator.KeyEnv})
	logins, _ := credentials.Parse(p.Net.Credentials) // the policy has been checked
	for _, login := range logins {
		wanted = append(wanted, login.Variables...)
	}
	for _, pattern := range wanted {
		switch {
		case pattern == "" || strings.Contains(pattern, "="):
		case !strings.ContainsAny(pattern, "*?["):
			names = append(names, pattern)
		default:
			for _, entry := range os.Environ() {
				name, _, _ := strings.Cut(entry, "=")
				if matches, _ := path.Match(pattern, name); matches {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
