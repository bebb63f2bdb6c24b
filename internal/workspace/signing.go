package workspace

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/git"
	"bulkhead/internal/keyagent"
	"bulkhead/internal/mounts"
	"bulkhead/internal/system"
)

// Signing is what the opening of a sandbox needs to know, in order to forward the user's agents.
type Signing struct {
	// GnuPGHome is where commands keep their public keys. It is empty unless git is set up to sign with GnuPG.
	GnuPGHome string
	// SSHConfig is a file for ssh's -F, for a sandbox that cannot show it in place of the system's.
	SSHConfig string
}

// addSigning sets up ssh and git to use the user's agents.
func (s *Setup) addSigning() {
	p := &s.Policy
	if !p.Net.SSHAgent {
		return
	}
	supplyReadable := func(name, text string) string {
		path := s.supply(name, text)
		if !slices.Contains(p.System, path) {
			p.System = append(p.System, path)
		}
		return path
	}
	proxyPort := 0
	if p.Net.Proxied() {
		proxyPort = ProxyPort
	}
	text := keyagent.SSHConfig{Home: s.dirs.Home, Supply: supplyReadable}.Text(proxyPort)
	s.Signing.SSHConfig = supplyReadable("ssh_config", text)
	if original, err := os.ReadFile(system.SSHConfig); err == nil && p.Image == "" {
		s.standIn(mounts.RealPath(system.SSHConfig), text+string(original))
	}

	signs, formats := false, []string(nil)
	for _, config := range slices.Concat(s.git.user.all(), s.git.own) {
		for _, setting := range config.Settings {
			switch setting.Key {
			case "user.signingkey":
				signs = true
				s.grantPublicKey(git.ExpandPath(setting.Value, s.dirs.Home, p.Workspace))
			case "commit.gpgsign", "tag.gpgsign":
				signs = signs || setting.True()
			case "gpg.format":
				formats = append(formats, setting.Value)
			}
		}
	}
	if signs && (len(formats) == 0 || slices.Contains(formats, "openpgp")) {
		s.Signing.GnuPGHome = filepath.Join(mounts.RealPath(s.dirs.Cache), "gnupg", Key(p.Workspace)+"-"+string(p.Access))
	}
}

// grantPublicKey shows the public half of a key that git signs with. Given the name of either half, ssh-keygen reads the
// public one and asks the agent.
func (s *Setup) grantPublicKey(path string) {
	path = strings.TrimSuffix(path, ".pub") + ".pub"
	if text, _ := git.ReadFile(path); strings.Contains(text, " AAAA") && strings.Count(text, "\n") <= 1 {
		s.grant(path)
	}
}
