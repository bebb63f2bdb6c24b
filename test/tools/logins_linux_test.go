//go:build tools

package tools

import (
	"os"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

// login is what each planted file holds. The search spells it in two parts, so as not to find itself.
const (
	login       = "dummy-login"
	searchLogin = `"dummy-""login"`
)

// settingsWithLogins each have a setting, which names kept.test, beside the login.
var settingsWithLogins = map[string]string{
	".npmrc":                       "@acme:registry=https://kept.test/\n//kept.test/:_authToken=LOGIN\n",
	".yarnrc":                      "registry \"https://me:LOGIN@kept.test/\"\n",
	".yarnrc.yml":                  "npmRegistryServer: https://kept.test\nnpmAuthToken: LOGIN\n",
	".bunfig.toml":                 "[install]\nregistry = { url = 'https://kept.test', token = 'LOGIN' }\n",
	".config/pnpm/rc":              "registry=https://kept.test/\n_auth=LOGIN\n",
	".config/pip/pip.conf":         "[global]\nindex-url = https://me:LOGIN@kept.test/simple\n",
	".pip/pip.conf":                "[global]\nindex-url = https://LOGIN@kept.test/simple\n",
	".config/uv/uv.toml":           "[[index]]\nurl = 'https://me:LOGIN@kept.test/simple'\n",
	".config/pypoetry/config.toml": "[repositories.a]\nurl = 'https://kept.test'\n[pypi-token]\na = 'LOGIN'\n",
	".condarc":                     "channels: [https://kept.test/t/LOGIN/team]\n",
	".config/mise/config.toml":     "[env]\nGITHUB_TOKEN = 'LOGIN'\nSITE = 'kept.test'\n",
	".config/direnv/direnvrc":      "export API_KEY=LOGIN\nexport SITE=kept.test\n",
	".cargo/config.toml":           "[registries.a]\nindex = 'sparse+https://kept.test/'\ntoken = 'LOGIN'\n",
	".m2/settings.xml": "<settings><servers><server><id>a</id><password>LOGIN</password></server></servers>" +
		"<mirrors><mirror><id>a</id><url>https://kept.test</url></mirror></mirrors></settings>",
	".gradle/gradle.properties":  "repo=https://kept.test\nrepoPassword=LOGIN\n",
	".gradle/init.d/corp.gradle": "maven {\n url 'https://kept.test'\n credentials { password 'LOGIN' }\n}\n",
	".nuget/NuGet/NuGet.Config": `<configuration><packageSources><add key="a" value="https://kept.test"/></packageSources>` +
		`<packageSourceCredentials><a><add key="ClearTextPassword" value="LOGIN"/></a></packageSourceCredentials></configuration>`,
	".gemrc":               ":sources:\n- https://me:LOGIN@kept.test/\n",
	".bundle/config":       "BUNDLE_MIRROR__ALL: https://kept.test\nBUNDLE_GEMS__KEPT__TEST: me:LOGIN\n",
	".conan2/remotes.json": `{"remotes": [{"name": "a", "url": "https://me:LOGIN@kept.test"}]}`,
}

// settingsInToolchains lie in directories that are granted.
var settingsInToolchains = map[string]string{
	".nvm/versions/node/v20/etc/npmrc":                          "registry=https://kept.test/\n_auth=LOGIN\n",
	".nvm/versions/node/v18/lib/node_modules/npm/npmrc":         "registry=https://kept.test/\n;_auth=LOGIN\n",
	".local/share/mise/installs/node/22/etc/npmrc":              "registry=https://me:LOGIN@kept.test/\n",
	".pyenv/versions/3.12/pip.conf":                             "[global]\nindex-url = https://me:LOGIN@kept.test/\n",
	".pyenv/.git/config":                                        "[remote \"origin\"]\n\turl = https://me:LOGIN@kept.test/\n",
	".sdkman/candidates/maven/3.9/conf/settings.xml":            "<settings><a>kept.test</a><password>LOGIN</password></settings>",
	"miniforge/.condarc":                                        "channels: [https://kept.test/t/LOGIN/team]\n",
	"miniforge/envs/work/pip.conf":                              "[global]\nindex-url = https://me:LOGIN@kept.test/\n",
	".local/share/fnm/node-versions/v20/installation/etc/npmrc": "registry=https://LOGIN@kept.test/\n",
	"src/mise.toml":                                             "[env]\nAPI_TOKEN = 'LOGIN'\nSITE = 'kept.test'\n",
}

// loginFiles hold nothing else.
var loginFiles = strings.Fields(`.ssh/id_ed25519 .gnupg/secring.gpg .aws/credentials .docker/config.json .kube/config .pypirc
	.git-credentials .config/gh/hosts.yml .local/share/keyrings/login.keyring .nvm/.npmrc .cargo/credentials .cargo/credentials.toml
	.config/pnpm/auth.ini .config/pypoetry/auth.toml .local/share/uv/credentials/credentials.toml .m2/settings-security.xml
	.gem/credentials .local/share/gem/credentials gems/credentials .conan2/.conan.db .conan2/credentials.json .rbenv/.netrc
	.dotnet/corefx/cryptography/x509stores/my/key.pfx .npm/_logs/debug.log .npm/_cacache/index-v5/aa/entry .gradle/daemon/8/registry.bin
	miniforge/conda-meta/state dotfiles/secrets.sh apps/editor/token bin/.env .cache/ms-playwright/mcp-chrome/Default/Cookies`)

func TestNoLoginCanBeFound(t *testing.T) {
	eachHome(t, "", func(m *machine, mounted bool) {
		m.furnishHome()
		for _, files := range []map[string]string{settingsWithLogins, settingsInToolchains} {
			for name, text := range files {
				m.Write(m.Home+"/"+name, strings.ReplaceAll(text, "LOGIN", login))
			}
		}
		for _, name := range loginFiles {
			m.Write(m.Home+"/"+name, login)
		}
		m.inHome(map[string]string{
			".netrc": "machine kept.test login me password " + login, ".config/go/env": "GOPROXY=https://me:" + login + "@kept.test\n",
			"miniforge/bin/conda": script(""), ".cargo/bin/cargo": script(""), ".ssh/bin/tool": script(""), "bin/tool": script(""),
		})
		// Each of these has led somewhere private.
		m.Must(os.Chmod(m.Home+"/.ssh/id_ed25519", 0o700))
		m.onHost(`cd; ln -s ~/.ssh/id_ed25519 ~/dotfiles/secrets.sh .local/bin; ln -s .ssh keys; ln -s . self; mkdir tool; ln -s ~/.local/bin tool/bin`)
		m.prependPath("miniforge/bin", "bin", ".cargo", "keys", "self", "self/.local/bin", "tool/bin", ".ssh/bin", ".local/share", ".config")
		m.Env = append(m.Env, "GEM_HOME="+m.Home+"/gems", "JAVA_HOME="+m.Home+"/self", "PIP_INDEX_URL=https://me:"+login+"@kept.test/")

		// The host's own paths are tried too, since they differ from ~ where there are no mounts.
		search := `{ grep -rls ` + searchLogin + ` ~ "$REAL" "$ROOT"; env | grep ` + searchLogin + `
			for name in $NAMES; do grep -ls ` + searchLogin + ` "$REAL/$name" ~/"$name"; done; true; } 2>/dev/null | sort -u`
		names := strings.Join(loginFiles, " ") + " .netrc .local/bin/id_ed25519 .local/bin/secrets.sh keys/id_ed25519"
		for _, files := range []map[string]string{settingsWithLogins, settingsInToolchains} {
			for name := range files {
				names += " " + name
			}
		}
		variables := []string{"--env", "REAL=" + m.Home, "--env", "NAMES=" + names, "--env", "ROOT=" + m.Root}
		if found := m.inside("set +e; "+search, variables...); found != "" {
			m.t.Errorf("logins were found:\n%s", found)
		}
		m.Env = append(m.Env, variables[1], variables[3], variables[5])
		harness.Contains(m.t, m.succeed("/bin/sh", "-c", search), strings.Fields(names)...)

		var kept []string
		for name := range settingsWithLogins {
			kept = append(kept, name)
		}
		for name := range settingsInToolchains {
			if mounted { // otherwise the toolchain is not under ~, though its settings are where it is
				kept = append(kept, name)
			} else {
				kept = append(kept, `"$REAL"/`+name)
			}
		}
		if lost := m.inside(`cd; grep -L kept.test `+strings.Join(kept, " ")+` || true`, variables...); lost != "" {
			m.t.Errorf("settings were lost:\n%s", lost)
		}
		harness.Contains(m.t, m.inside("echo $GOPROXY $PIP_INDEX_URL"), "https://kept.test https://kept.test/")
	})
}
