//go:build tools && toolchains

package tools

import (
	"path/filepath"
	"testing"

	"bulkhead/internal/testenv"
	"bulkhead/test/harness"
)

// realTool is a tool as its user has it. setUp runs on the host, with a registry to download from, and use must then give
// the same output inside as on the host, with no network.
type realTool struct {
	programs string
	files    map[string]string
	setUp    string
	use      string
	want     string
}

const packageJSON = `{"name": "project", "version": "1.0.0", "license": "MIT", "dependencies": {"alpha": "1"}}`

var realTools = map[string]realTool{
	"mise": {
		programs: "mise",
		files:    map[string]string{"mise.toml": "[tools]\nnode = '18.1.0'\n[env]\nGREETING = 'hello'\n"},
		setUp: `bin=~/.local/share/mise/installs/node/18.1.0/bin; mkdir -p "$bin"
			printf '#!/bin/sh\necho v18.1.0\n' >"$bin/node"; chmod +x "$bin/node"; mise trust -q; mise reshim`,
		use:  `~/.local/share/mise/shims/node; mise exec -- sh -c 'echo $GREETING'`,
		want: "v18.1.0\nhello\n",
	},
	"direnv": {
		programs: "direnv",
		files:    map[string]string{".envrc": "export GREETING=hello\n"},
		setUp:    "direnv allow",
		use:      `direnv exec . sh -c 'echo $GREETING' 2>/dev/null`,
		want:     "hello\n",
	},
	"pnpm": {
		programs: "pnpm node",
		files:    map[string]string{"package.json": packageJSON},
		setUp:    "pnpm install",
		use:      `rm -r node_modules; pnpm install --offline --frozen-lockfile >/dev/null; node -p 'require("alpha/package.json").name'`,
		want:     "alpha\n",
	},
	"Yarn": {
		programs: "yarn node",
		files:    map[string]string{"package.json": packageJSON},
		setUp: `printf 'npmRegistryServer: %s\nunsafeHttpWhitelist: ["*"]\nnodeLinker: node-modules\nenableTelemetry: false\n' \
			"$(sed -n 's/^registry=//p' ~/.npmrc)" >~/.yarnrc.yml; yarn install`,
		use:  `rm -r node_modules; yarn install --immutable >/dev/null; node -p 'require("alpha/package.json").name'`,
		want: "alpha\n",
	},
	"uv": {
		programs: "uv python3",
		files:    map[string]string{"pyproject.toml": "[project]\nname = 'project'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['alpha']\n"},
		setUp:    `uv sync -q --default-index "$(sed -n 's/^index-url *= *//p' ~/.config/pip/pip.conf)"`,
		use:      `rm -r .venv; uv sync -q --offline --frozen; uv run -q --no-sync python -c 'import alpha; print(alpha.__name__)'`,
		want:     "alpha\n",
	},
	"Gradle": {
		programs: "gradle java",
		files: map[string]string{
			"settings.gradle": "rootProject.name = 'project'", "src/main/java/A.java": "class A {}",
			"build.gradle": "plugins { id 'java' }\ntasks.register('greet') { def text = greeting; doLast { println text } }",
		},
		setUp: "mkdir ~/.gradle; printf 'greeting=hello\\nrepoPassword=dummy\\n' >~/.gradle/gradle.properties",
		use:   "rm -rf build; gradle --offline --no-daemon -q compileJava greet 2>/dev/null; ls build/classes/java/main",
		want:  "hello\nA.class\n",
	},
	"Maven": {
		programs: "mvn java",
		files: map[string]string{"pom.xml": `<project><modelVersion>4.0.0</modelVersion><artifactId>project</artifactId>
			<parent><groupId>test</groupId><artifactId>parent</artifactId><version>1</version><relativePath/></parent></project>`},
		setUp: `mkdir -p ~/.m2/repository/test/parent/1; cd ~/.m2/repository/test/parent/1
			echo '<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>parent</artifactId>
			<version>1</version><packaging>pom</packaging></project>' >parent-1.pom`,
		use:  `mvn -B -o "-Duser.home=$HOME" validate | grep -o 'BUILD .*'`,
		want: "BUILD SUCCESS\n",
	},
	"RubyGems and Bundler": {
		programs: "gem bundle ruby",
		files: map[string]string{
			"Gemfile": "gem 'greeter'\n", "gem/lib/greeter.rb": "puts 'hello'\n",
			"gem/g.gemspec": "Gem::Specification.new('greeter', '1') { |s| s.summary = 'a'; s.authors = ['b']; s.files = ['lib/greeter.rb'] }",
		},
		setUp: "(cd gem; gem build -q g.gemspec; gem install --user-install --local greeter-1.gem); bundle install --local",
		use:   "ruby -r greeter -e ''; bundle exec ruby -r greeter -e ''",
		want:  "hello\nhello\n",
	},
	".NET": {
		programs: "dotnet",
		setUp:    "dotnet new console --no-restore",
		use:      "rm -rf bin obj; dotnet build --disable-build-servers -p:UseAppHost=false -o out >/dev/null; dotnet out/project.dll",
		want:     "Hello, World!\n",
	},
	"ccache": {
		programs: "ccache gcc",
		files:    map[string]string{"a.c": "int a;\n"},
		setUp:    "ccache --max-size 7G",
		use:      "ccache gcc -c a.c; ccache -z >/dev/null; ccache gcc -c a.c; ccache --print-stats | grep -c 'cache_hit.1'; ccache -k max_size",
		want:     "1\n7.0 GB\n",
	},
}

func TestRealToolsGiveWhatTheyGiveOnTheHost(t *testing.T) {
	for name, tool := range realTools {
		for _, backend := range []string{"landlock", unmounted} {
			t.Run(name+" "+backend, func(t *testing.T) {
				t.Parallel()
				m := homeMachine(t, backend, tool.programs, nil)
				m.Env = append(m.Env, "MISE_OFFLINE=1", "DOTNET_NOLOGO=1", "DOTNET_CLI_TELEMETRY_OPTOUT=1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1")
				m.Env = append(m.Env, "GRADLE_USER_HOME="+m.Home+"/.gradle") // on the host, Java would take the account's
				if name == ".NET" {
					m.Env = append(m.Env, "DOTNET_ROOT="+filepath.Dir(testenv.Program(t, "dotnet")))
				}
				m.files(tool.files)
				m.downloaded(tool.setUp)
				harness.Contains(t, m.sameAsOnHost(tool.use), tool.want)
			})
		}
	}
}
