package keyagent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/system"
)

// SSHConfig is the user's set-up of ssh, in a form that a sandbox may see.
type SSHConfig struct {
	// Home is the user's real home.
	Home string
	// Supply returns the path of a file with some text that commands can read.
	Supply func(name, text string) string
}

// carriedKeywords are the settings that say where to connect and as whom. The rest name programs, sockets or files of the
// host's, or may hold a secret.
var carriedKeywords = strings.Fields(`host hostname port user hostkeyalias proxyjump identitiesonly stricthostkeychecking
	hostkeyalgorithms pubkeyacceptedalgorithms pubkeyacceptedkeytypes kexalgorithms ciphers macs compression
	preferredauthentications batchmode connecttimeout serveraliveinterval serveralivecountmax loglevel`)

// Text returns the start of a system-wide ssh_config. ssh finds the user's own through the account and not through HOME,
// and checks who owns it, so that one is carried over here. proxyPort is 0 if there is no proxy.
func (c SSHConfig) Text(proxyPort int) string {
	var out strings.Builder
	knownHosts := []string{c.inSSHDir("known_hosts"), c.inSSHDir("known_hosts2")}
	c.carry(&out, c.inSSHDir("config"), &knownHosts, 0)

	var known strings.Builder
	for _, path := range knownHosts {
		known.WriteString(publicLines(path) + "\n")
	}
	fmt.Fprintf(&out, "Match all\nGlobalKnownHostsFile %q /etc/ssh/ssh_known_hosts\n", c.Supply("known_hosts", known.String()))
	if proxyPort != 0 {
		script := c.Supply("ssh-connect", fmt.Sprintf(connectScript, proxyPort))
		quoted := "'" + strings.NewReplacer("'", `'\''`, "%", "%%").Replace(script) + "'"
		fmt.Fprintf(&out, "Match host *,!localhost,!127.0.0.1,!::1\nProxyCommand bash %s '%%h' %%p\nMatch all\n", quoted)
	}
	return out.String()
}

// connectScript is a ProxyCommand that needs only bash and cat, since few machines have a netcat that speaks to proxies.
const connectScript = `# Joins standard input and output to the host $1, port $2, through Bulkhead's proxy.
exec 3<>/dev/tcp/127.0.0.1/%d || exit
case $1 in *:*) host="[$1]" ;; *) host=$1 ;; esac
printf 'CONNECT %%s:%%s HTTP/1.1\r\n\r\n' "$host" "$2" >&3
read -r _ status _ <&3
while read -r line <&3 && [ "$line" != $'\r' ]; do :; done
if [ "$status" != 200 ]; then
	cat <&3 >&2
	exit 1
fi
# The sender must not hold standard output, whose end tells ssh that the server has gone.
cat <&0 >&3 2>/dev/null &
exec cat <&3
`

func (c SSHConfig) inSSHDir(name string) string { return filepath.Join(c.Home, ".ssh", name) }

func (c SSHConfig) expand(path string) string {
	for _, home := range []string{"~/", "%d/", "${HOME}/"} {
		if rest, ok := strings.CutPrefix(path, home); ok {
			return filepath.Join(c.Home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return path
	}
	return c.inSSHDir(path)
}

// carry writes what may be seen of one file of the user's config, and adds the files of known hosts that it names.
func (c SSHConfig) carry(out *strings.Builder, path string, knownHosts *[]string, depth int) {
	const deepestInclude = 8
	content, _ := os.ReadFile(path) // many users have none
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		keyword, arguments := system.SSHSetting(line)
		switch {
		case len(arguments) == 0:
		case keyword == "match" && strings.Contains(strings.ToLower(line), "exec"):
			out.WriteString("Match !all\n") // its command is the host's
		case keyword == "match" || slices.Contains(carriedKeywords, keyword):
			out.WriteString(strings.TrimSpace(line) + "\n")
		case keyword == "identityfile": // given a public key, ssh has the agent sign with it
			if key := publicLines(strings.TrimSuffix(c.expand(arguments[0]), ".pub") + ".pub"); key != "" {
				fmt.Fprintf(out, "IdentityFile %q\n", c.Supply("identity.pub", key))
			}
		case keyword == "userknownhostsfile":
			for _, name := range arguments {
				*knownHosts = append(*knownHosts, c.expand(name))
			}
		case keyword == "include" && depth < deepestInclude:
			for _, pattern := range arguments {
				matches, _ := filepath.Glob(c.expand(pattern)) // ssh on the host reports a bad pattern
				for _, match := range matches {
					var included strings.Builder
					c.carry(&included, match, knownHosts, depth+1)
					fmt.Fprintf(out, "Include %q\n", c.Supply("ssh_config", included.String()))
				}
			}
		}
	}
}

// publicLines returns the lines of a file that have a public key, so that a wrong name can bring in no private one.
func publicLines(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := os.ReadFile(path) // ssh passes over an unreadable file too
	var kept strings.Builder
	for line := range strings.Lines(string(content)) {
		if strings.Contains(line, " AAAA") { // how the base64 of every public key begins
			kept.WriteString(line)
		}
	}
	return kept.String()
}
