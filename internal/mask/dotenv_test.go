package mask

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestWhichValuesLookSecret(t *testing.T) {
	const random = "Zq8xT2mV9bN4kL7pR1sW5yH3"
	for line, want := range map[string]string{
		"API_KEY=dummy-value": "dummy-value",
		"\ufeffexport DB_PASSWORD = 'dummy # value' # a note\r\n":             "dummy # value",
		"apiToken=dummy-value # a note":                                       "dummy-value",
		"# OLD_SECRET=dummy-value":                                            "dummy-value",
		`SECRET="dummy\"value"`:                                               `dummy\"value|dummy"value`,
		"KEY=\"-----BEGIN-----\ndummy-first-line\n-----END-----\"\nPORT=3000": "dummy-first-line",
		"DATABASE_URL=postgres://app:dummy%40pw@db:5432/app":                  "dummy%40pw|dummy@pw",
		"HOOK=https://hooks.example.com/services/" + random:                   random,
		"FEED=https://example.com/feed?page=1&token=dummy-value":              "dummy-value",
		"STRIPE=sk_test_dummydummydummy":                                      "sk_test_dummydummydummy",
		"SIGNING=" + random:                                                   random,
		`ACCOUNT='{"project_id": "my-project", "private_key": "-----BEGIN-----\ndummy-first-line\n", "token_uri": "https://example.com/t"}'`: "dummy-first-line",
		"DB=Server=db;User Id=app;Password=dummy-value;":               "dummy-value",
		"DB='host=db password=dummy-value'":                            "dummy-value",
		"STORE=AccountKey=" + random + ";Endpoint=https://example.com": random,

		`FLAGS={"theme": "midnight", "home": "https://example.com"}`: "",
		"JAVA_OPTS=-Xmx1g -Dfile.encoding=ISO-8859-1":                "",
		"PORT=3000":                                    "",
		"NODE_ENV=development":                         "",
		"AUTH_ENABLED=true":                            "",
		"MAX_TOKENS=200000":                            "",
		"AUTHOR=Some Body":                             "",
		"DB_PASSWORD=postgres":                         "",
		"TOKEN=${OTHER_TOKEN}":                         "",
		"KEY_FILE=/etc/app/server.key":                 "",
		"AUTH_URL=https://example.com/oauth/authorize": "",
		"BUCKET=my-project-assets-eu-west-1-2024":      "",
		"GIT_COMMIT=" + random:                         "",
	} {
		var got []string
		for _, secret := range secretsIn(line) {
			got = append(got, secret.Value)
		}
		if strings.Join(slices.Compact(got), "|") != want {
			t.Errorf("%q gave %q, want %q", line, got, want)
		}
	}
}

func TestTheSecretsOfAWorkspace(t *testing.T) {
	root := t.TempDir()
	write := func(name, value string) {
		t.Helper()
		path := filepath.Join(root, name)
		_ = os.MkdirAll(filepath.Dir(path), 0o755) // the write reports a failure
		if err := os.WriteFile(path, []byte("TOKEN="+value), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for name, value := range map[string]string{
		"project/.env": "dummy-top", "project/apps/web/.env.local": "dummy-nested", "project/.env.example": "dummy-example",
		"project/node_modules/x/.env": "dummy-foreign", "outside": "dummy-outside",
	} {
		write(name, value)
	}
	_ = os.Symlink("../outside", filepath.Join(root, "project/.env.link")) // Windows may not allow it
	var d Dotenv
	d.Search(filepath.Join(root, "project"), 2)
	d.Set()
	write("project/.env", "dummy-new")
	if got := slices.Sorted(slices.Values(d.Set().Values())); !slices.Equal(got, []string{"dummy-nested", "dummy-new", "dummy-top"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzDotenv(f *testing.F) {
	f.Add("export TOKEN=\"a\\\"\nb\" # c\nURL=a://b:dummy-value@c")
	f.Fuzz(func(t *testing.T, text string) {
		for _, v := range parseDotenv(text) {
			if !strings.Contains(text, v.name) {
				t.Errorf("%q is not in %q", v.name, text)
			}
		}
		secretsIn(text)
	})
}

func FuzzPatchReader(f *testing.F) {
	f.Add("diff --git a/.env b/.env\n-API_KEY=dummy-7d31c9e0a5\n")
	f.Fuzz(func(t *testing.T, patch string) {
		var reader PatchReader
		_, _ = reader.Write([]byte(patch))
		if found := reader.Add(nil).Values(); len(found) > 0 && !strings.Contains(patch, "diff --git ") {
			t.Errorf("%q is no patch, and gave %q", patch, found)
		}
	})
}
