package logins

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

// Every secret in these files holds "dummy".
var samples = []struct {
	name, text string
	kept       []string
	hosts      []string
}{
	{name: ".npmrc", hosts: []string{"npm.mock.test:8443", "main.mock.test"},
		text: "\ufeff@acme:registry=https://npm.mock.test:8443/\r\n//npm.mock.test:8443/:_authToken=dummy\r\n; //old/:_authToken=dummy\r\n" +
			"registry = https://main.mock.test/@all\r\n_auth = \"dummy\"\r\nsave-exact=true # dummy\r\ninit-author-name=A Tester\r\n" +
			"@auth:registry=https://auth.mock.test/\r\nkey=\"-----BEGIN\r\ndummy\r\n-----END\"\r\nhttps-proxy=me:dummy@proxy.mock.test:3128\r\n",
		kept: []string{"@acme:registry=https://npm.mock.test:8443/\n", "registry = https://main.mock.test/@all\n", "save-exact=true\n",
			"init-author-name=A Tester", "@auth:registry=https://auth.mock.test/", "https-proxy=proxy.mock.test:3128"}},
	{name: "pip.conf", hosts: []string{"a.mock.test", "b.mock.test", "c.mock.test", "d.mock.test"},
		text: "[global]\nindex-url = https://me:dummy@a.mock.test/simple\nextra-index-url =\n  https://dummy@b.mock.test/simple\n" +
			"  https://me@corp:du/m@dummy@c.mock.test/simple\n  https://d.mock.test/simple?token=dummy&x=1\ntimeout: 60\n" +
			"[install]\nuser = true\npassword:\n  dummy\nno-compile = yes\n",
		kept: []string{"index-url = https://a.mock.test/simple", "\n  https://b.mock.test/simple\n  https://c.mock.test/simple\n",
			"  https://d.mock.test/simple?x=1\n", "timeout: 60", "[install]\nuser = true", "no-compile = yes"}},
	{name: ".yarnrc", hosts: []string{"y.mock.test"},
		text: "# dummy\nregistry \"https://y.mock.test/\"\n\"//y.mock.test/:_authToken\" \"dummy\"\n\"@acme:registry\" \"https://u:dummy@y.mock.test/\"\n",
		kept: []string{`registry "https://y.mock.test/"`, `"@acme:registry" "https://y.mock.test/"`}},
	{name: ".yarnrc.yml", hosts: []string{"y.mock.test", "z.mock.test"},
		text: "shared: &t dummy\nnpmScopes:\n  auth:\n    npmAuthToken: *t # dummy\n    npmRegistryServer: https://y.mock.test\n" +
			"npmRegistries:\n  //z.mock.test:\n    npmAuthIdent: me:dummy\n    npmAlwaysAuth: true\n",
		kept: []string{"auth:\n        npmRegistryServer: https://y.mock.test", "npmAlwaysAuth: true"}},
	{name: ".cargo/config", hosts: []string{"c.mock.test"},
		text: "# dummy\n[registries.token-corp]\nindex = 'sparse+https://c.mock.test/'\ntoken = '''\ndummy'''\n[build]\njobs = 2\n" +
			"[env]\nAPI_KEY = { value = 'dummy' }\nDB = 'postgres://me:dummy@db/x'\n[source.a]\ngit = 'ssh://git@mock.test/a'",
		kept: []string{"[registries.token-corp]", "sparse+https://c.mock.test/", "jobs = 2", "postgres://db/x", "ssh://git@mock.test/a"}},
	{name: "settings.xml", hosts: []string{"m.mock.test", "p.mock.test"},
		text: `<?xml version="1.0" encoding="ISO-8859-1"?><settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- dummy -->
			<servers><server><id>corp</id><username>dummy</username><password><![CDATA[dummy]]></password><configuration><httpHeaders>
			<property><name>X</name><value>dummy</value></property></httpHeaders></configuration></server></servers>
			<proxies><proxy><host>p.mock.test</host><password>dummy</password></proxy></proxies>
			<mirrors><mirror><id>corp</id><url>https://m.mock.test/a?b=1&amp;c=2</url><mirrorOf>*</mirrorOf></mirror></mirrors>
			<profiles><profile><properties><gpg.passphrase>dummy</gpg.passphrase><name>caf` + "\xe9" + `</name></properties></profile></profiles></settings>`,
		kept: []string{`<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">`, "<url>https://m.mock.test/a?b=1&amp;c=2</url>", "<mirrorOf>*<", "café"}},
	{name: "NuGet.Config", hosts: []string{"n.mock.test"},
		text: inUTF16(`<?xml version="1.0" encoding="utf-16"?><configuration><packageSources><add key="My token feed" value="https://n.mock.test/v3"/></packageSources>
			<packageSourceCredentials><My_x0020_token_x0020_feed><add key="Username" value="dummy"/><add key="ClearTextPassword" value="dummy"/>
			</My_x0020_token_x0020_feed></packageSourceCredentials><apikeys><add key="https://n.mock.test" value="dummy"/></apikeys>
			<config><add key="http_proxy.password" value="dummy"/><add key="signatureValidationMode" value="accept"/></config></configuration>`),
		kept: []string{`<add key="My token feed" value="https://n.mock.test/v3">`, `value="accept"`}},
	{name: "gradle.properties", hosts: []string{"g.mock.test"},
		text: "! dummy\norg.gradle.jvmargs=-Xmx1g \\\n  -Dhttp.proxyPassword=\"a dummy\" -Da=b\nsigning.key : one\\\n  dummy\ngithubPAT dummy\n" +
			"repo=https\\://me\\:dummy@g.mock.test/\nplain=dummy0123456789abcdefghij\n",
		kept: []string{"org.gradle.jvmargs=-Xmx1g -Dhttp.proxyPassword= -Da=b", "signing.key=withheld", "repo=https://g.mock.test/"}},
	{name: ".gemrc", hosts: []string{"r.mock.test"},
		text: "---\n:sources:\n- https://dummy@r.mock.test/\ngem: --no-document --otp dummy\n:rubygems_api_key: dummy\n",
		kept: []string{":sources:\n    - https://r.mock.test/", "--no-document"}},
	{name: ".bundle/config", hosts: []string{"my-gems.mock.test", "b.mock.test"},
		text: "---\nBUNDLE_MY___GEMS__MOCK__TEST: \"me:dummy\"\nBUNDLE_HTTPS://B__MOCK__TEST/: dummy\nBUNDLE_JOBS: \"4\"\nBUNDLE_BUILD__PG: \"--with-pg\"\n",
		kept: []string{`BUNDLE_JOBS: "4"`, `BUNDLE_BUILD__PG: "--with-pg"`}},
	{name: ".bundle/config", hosts: []string{"gem.mock.test"},
		text: "---\nBUNDLE_GEM__MOCK__TEST: dummy\nBUNDLE_GEM__TEST: rspec\nBUNDLE_LOCAL__MY___GEM: /src\n",
		kept: []string{"BUNDLE_GEM__TEST: rspec", "BUNDLE_LOCAL__MY___GEM: /src"}},
	{name: ".bundle/config", hosts: []string{"mirror.mock.test"},
		text: "---\nBUNDLE_MIRROR__MOCK__TEST: dummy\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: https://a.mock.test\n" +
			"BUNDLE_MIRROR__RUBYGEMS__ORG: https://b.mock.test\nBUNDLE_MIRROR__ALL__FALLBACK_TIMEOUT: 3\n",
		kept: []string{"ORG/: https://a.mock.test", "ORG: https://b.mock.test", "FALLBACK_TIMEOUT: 3"}},
	{name: ".condarc", hosts: []string{"conda.mock.test"},
		text: "channels:\n  - https://conda.mock.test/t/dummy/team\n  - conda-forge\n", kept: []string{"- conda-forge", "/team"}},
	{name: "remotes.json", hosts: []string{"j.mock.test"},
		text: `{"remotes": [{"name": "a", "url": "https://j.mock.test", "password": "dummy", "verify_ssl": true}]}`,
		kept: []string{`"url": "https://j.mock.test"`, `"verify_ssl": true`}},
	{name: "go/env", hosts: []string{"go.mock.test"},
		text: "GOPROXY=https://a.mock.test,https://me:dummy@go.mock.test|direct\nGOFLAGS=-mod=mod\n",
		kept: []string{"GOPROXY=https://a.mock.test,https://go.mock.test|direct\nGOFLAGS=-mod=mod\n"}},
	{name: ".netrc", hosts: []string{"a.mock.test", "b.mock.test"},
		text: "machine a.mock.test login me password dummy\nmachine b.mock.test\n  login me\n  password dummy\ndefault login me password dummy\n"},
	{name: "init.gradle", text: "// dummy\nrepositories { maven {\n url 'https://me:dummy@g.mock.test/' // 'dummy'\n credentials {\n  user = 'dummy'\n }\n" +
		" name 'corp'\n} }\nSystem.setProperty(\"a.password\", \"dummy\")\n",
		kept: []string{"url 'https://g.mock.test/'", "name 'corp'", `"a.password"`}},
	{name: "direnvrc", text: "export GH_TOKEN=dummy\nexport API_KEY=\"dummy\"\nuse_x() { PATH_add \"$PWD/bin\"; }\n",
		kept: []string{`use_x() { PATH_add "$PWD/bin"; }`}},
	{name: ".tool-versions", text: "nodejs 18.1.0\npython 3.12.1 system\n", kept: []string{"nodejs 18.1.0\npython 3.12.1 system\n"}},
}

func inUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestAFileLosesItsLoginsAndKeepsItsSettings(t *testing.T) {
	for _, sample := range samples {
		t.Run(sample.name, func(t *testing.T) {
			got, withheld, err := Strip(sample.name, sample.text, nil)
			if err != nil || strings.Contains(got, "dummy") {
				t.Fatalf("%v\n%s", err, got)
			}
			for _, kept := range sample.kept {
				if !strings.Contains(got, kept) {
					t.Errorf("%q is not in\n%s", kept, got)
				}
			}
			for _, host := range sample.hosts {
				if !slices.ContainsFunc(withheld, func(login Login) bool { return login.Host == host }) {
					t.Errorf("no login of %s is among %+v", host, withheld)
				}
			}
			for _, login := range withheld {
				if strings.Contains(login.Host+login.Key, "dummy") {
					t.Errorf("the record holds the secret: %+v", login)
				}
			}
			if _, _, err := Strip(sample.name, got, nil); err != nil {
				t.Errorf("what is left cannot be parsed:\n%s", got)
			}
		})
	}
}

func TestAStandInTakesTheLoginsPlace(t *testing.T) {
	standIn := func(login Login) string { return map[string]string{"a.mock.test": "STANDIN"}[login.Host] }
	for name, c := range map[string]struct{ text, want string }{
		".npmrc":   {"//a.mock.test/:_authToken=dummy\n//b.mock.test/:_authToken=dummy\n", "//a.mock.test/:_authToken=STANDIN\n"},
		"pip.conf": {"index-url=https://me:dummy@a.mock.test/\n", "index-url=https://me:STANDIN@a.mock.test/\n"},
		".netrc":   {"machine a.mock.test login me password dummy", "machine a.mock.test login me password STANDIN\n"},
	} {
		if got, _, _ := Strip(name, c.text, standIn); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAFileThatCannotBeParsedShowsNothing(t *testing.T) {
	for name, text := range map[string]string{"a.toml": "token = dummy", "a.xml": "<a>dummy</b>", "a.yml": "a: [dummy", ".npmrc": "d\x00ummy"} {
		if got, _, err := Strip(name, text, nil); got != "" || err == nil || strings.Contains(err.Error(), "dummy") {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func FuzzStrip(f *testing.F) {
	for i, sample := range samples {
		f.Add(uint8(i), sample.text)
	}
	f.Fuzz(func(t *testing.T, format uint8, text string) {
		got, _, err := Strip(samples[int(format)%len(samples)].name, text, nil)
		if err != nil && got != "" {
			t.Errorf("an error came with the text %q", got)
		}
		// No text before it can shield a token on a line of its own.
		const token = "never-in-the-input"
		if got, _, _ := Strip(".npmrc", text+"\n_authToken="+token+"\n", nil); strings.Count(got, token) > strings.Count(text, token) {
			t.Errorf("the token is in %q", got)
		}
	})
}
