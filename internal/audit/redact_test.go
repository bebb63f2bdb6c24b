package audit

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// Each case marks its secrets «like this». The text is only ever scanned.
var redactionCases = []string{
	`API_TOKEN=«x» make deploy`,
	`export DB_PASSWORD="«two \" words»"; ls`,
	`AWS_SECRET_ACCESS_KEY='«a b»' aws s3 ls`,
	`sh -c 'API_TOKEN=«x» make deploy'`,
	`login --password «x» --verbose`,
	`login --api-key=«x»;ls`,
	`login --token "«x y»"`,
	`curl -H 'Authorization: «Bearer x»' localhost`,
	`curl -H "X-Api-Key: «x»" -u me:«pw» localhost`,
	"Cookie: «a=1; b=2»\nHost: localhost",
	`sent Bearer «x» twice`,
	`git clone https://me:«p@ss»@example.com/r.git https://«ghp_1»@example.com`,
	`curl 'http://localhost/?a=1&access_token=«x»&b=2'`,
	`{"password": "«x»", "n": 1}`,
	`curl -d "{\"password\":\"«x»\"}"`,
	`conf['secret'] = '«x»'`,
	`db.password: «x»`,
	`tenant_pin=«1»`,
	`STRIPE_KEY=«x» make`,
	`{"signing_key": "«x»", "monkey": "y"}`,
	`a «known-value» b «known-value-and-more»`,
	"-----BEGIN RSA PRIVATE KEY-----«\nMIIB+/=\n»-----END RSA PRIVATE KEY-----\nnext",
	`curl -su a:«S» localhost`,
	`curl -ua:«S» localhost`,
	`/usr/bin/curl -fsSLua:«1234» localhost`,
	`curl --user=a:«S» --proxy-user 'b:«two words»' localhost`,
	`curl -u «key»: localhost`,
	`tool --user=a:«S»`,
	`curl -u a:$'«S x»' localhost`,
	`set -x API_TOKEN «S»`,
	`PASSWORD=$'«S»' make`,
	`PASSWORD=$'«it\'s; a»' make`,
	`PASSWORD=«a\ b\;c» make`,
	`PASSWORD='«a»'"«b c»"«d» make`,
	`export PASS=«S» SSHPASS=«S» DB_PW=«S»`,
	`login --password «a\ b» --pass «S»`,
	`docker run -e 'DB_PASSWORD=«a b&c»' image`,
	`mysql -uroot -p«S» db`,
	`sudo docker exec db mysqldump -p'«a b»' db`,
	`ssh host "sh -c 'mysql -p«S» db'"`,
	"bash <<EOF\nmysql -p«S» db\nEOF",
	"mysql \\\n  -p«S»\n",
	`echo "$(mysql -p«S»)"`,
	`mysql -p«S» db; if (`,
	`+ mysql -p«S» -e 'unclosed`,
	`aws configure set aws_secret_access_key «S»`,
	`npm config set //host/:_authToken «S»`,
	`npm config set //host/:_authToken=«S»`,
	`git config --global github.token "«S»"`,
	`echo "machine h login u password «S;1»" >> ~/.netrc`,
	`echo 'password «S»' >> ~/.netrc`,
	"machine h\n  login u\n  password «S»\n",
	`printf 'machine h\nlogin u\npassword «S»' > f`,
	`curl 'http://localhost/?key=«S»&q=1&sig=«S»'`,
	`sshpass -p «S» ssh -p 22 host`,
	`docker login -u me -p «S» registry`,
	`redis-cli -a «S» ping`,
	`smbclient -U me%«S» //host/share`,
	`htpasswd -bc file me «S»`,
	`openssl pkcs12 -passin «pass:S»`,
	`psql -c "ALTER USER a WITH PASSWORD '«S»'"`,
	`connect 'Server=h;Uid=me;Pwd=«S»;'`,
	`curl https://hooks.slack.com/services/«T0/B0/x»`,
	"echo «ghp_" + strings.Repeat("a1", 18) + "».",
	"echo «sk-ant-api03-" + strings.Repeat("aB_", 20) + "» «AKIA" + strings.Repeat("A", 16) + "»",
	"echo «eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln»",
	// These stay whole.
	`mysql -p db -P3306`,
	`mkdir -p dir && docker run --name mongo -p 27017:27017 mongo`,
	`docker login --password-stdin registry`,
	`curl -o -user.txt -sSL localhost`,
	`git config credential.helper store`,
	`kubectl config set-credentials me`,
	`git checkout sk-mend-the-login-page-on-small-screens-2`,
	`--- PASS: TestOne`,
	`PWD=/home/me key=value BYPASS=1`,
	`the password is wrong`,
	`git commit -m 'Let admins set password rules'`,
	`cat config secret.txt other.txt`,
	`TOKEN=$(cat file) make`,
	`TOKEN="$(cat file)" make`,
	`TOKEN= make`,
	`grep "password=" file && echo "done"`,
	`grep 'token="' file; make`,
	`Author: someone`,
	`auth.go:12: undefined: token`,
	`login --password-stdin --verbose`,
	`docker run -u 1000:1000 ssh://git@example.com/r http://localhost/a@b`,
}

func testRedactor(t testing.TB) Redactor {
	rd, err := NewRedactor([]string{"known-value", "value-and-more", "a"}, []string{"_PIN$"})
	check(t, err)
	return rd
}

func TestRedactText(t *testing.T) {
	for _, c := range redactionCases {
		want := c
		for strings.Contains(want, "«") {
			want = want[:strings.Index(want, "«")] + redacted + want[strings.Index(want, "»")+len("»"):]
		}
		if got := testRedactor(t).Text(strings.NewReplacer("«", "", "»", "").Replace(c)); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestColoursHideNoSecret(t *testing.T) {
	for output, want := range map[string]string{
		"\x1b[01;31m\x1b[Kknown\x1b[m\x1b[K-value":                  redacted,
		"\x1b[1mAPI_TOKEN\x1b(B\x1b[m=x":                            "API_TOKEN=" + redacted,
		"\x1b[34;1m\"secret\"\x1b[0m: \x1b[0;32m\"x\"\x1b[0m, more": `"secret": "` + redacted + `", more`,
		"\x1b]0;known-value\a \x1b[\n\x1b":                          "\x1b]0;" + redacted + "\a \x1b[\n\x1b",
	} {
		r := Record{Stdout: output, Stderr: output}
		if check(t, testRedactor(t).record(&r, 4096)); r.Stdout != want || r.Stderr != want {
			t.Errorf("got %q and %q, want %q", r.Stdout, r.Stderr, want)
		}
	}
}

func FuzzRedact(f *testing.F) {
	for _, c := range redactionCases {
		f.Add(strings.NewReplacer("«", "", "»", "").Replace(c), "")
	}
	rd := testRedactor(f)
	f.Fuzz(func(t *testing.T, before, after string) {
		text := before + "known-value" + after
		doc, _ := json.Marshal(map[string]any{before: []string{after, text}})
		clean := rd.json(doc)
		if got := rd.Text(text); !json.Valid(clean) || strings.Contains(got+string(clean), "known-value") {
			t.Fatalf("got %q and %s", got, clean)
		}
		rd.json([]byte(before)) // what is not JSON must not panic
	})
}

func TestNoSecretReachesTheFile(t *testing.T) {
	dir := t.TempDir()
	const known, own = `SEKRIT"<1>`, "SEKRIT-2"
	var observed Record
	l := open(t, dir, Options{MaxOutput: 20, Secrets: []string{known}, Observe: func(r Record) { observed = r }})
	receipt, _ := json.Marshal(map[string]any{"argv": []string{"x", "--password", "SEKRIT-3", known}, "backend": "landlock"})
	details := func() map[string]any {
		return map[string]any{
			"list":  []any{map[string]any{"Credentials": map[string]string{"user": "SEKRIT-4"}, "keep": int64(1<<60 + 1)}},
			"typed": struct{ APIKey string }{"SEKRIT-5"}, own: 1,
		}
	}
	r := Record{
		Kind: KindExit, Command: "echo " + own, Purpose: known, Reason: own, Dir: own, Input: "SEKRIT-6", Hidden: true,
		Stdout: "123" + own + strings.Repeat("é", 50) + "end", Stderr: known, HostsRefused: []string{own + ".example"},
		Receipt: receipt, Details: details(), Secrets: []string{own},
	}
	check(t, l.Append(r))
	stored := read(t, dir, currentName)
	seen, _ := json.Marshal(observed)
	if strings.Contains(stored+string(seen), "SEK") || observed.Seq != 1 {
		t.Errorf("stored %s\nobserved %s", stored, seen)
	}
	for _, kept := range []string{`"backend":"landlock"`, `"keep":1152921504606846977`, "bytes omitted", "éend"} {
		if !strings.Contains(stored, kept) {
			t.Errorf("%s is missing from %s", kept, stored)
		}
	}
	if !utf8.ValidString(observed.Stdout) || !reflect.DeepEqual(r.Details, details()) || r.HostsRefused[0] != own+".example" {
		t.Errorf("a character was split, or the caller's record changed: %+v", r)
	}
}

func TestSecretsOf(t *testing.T) {
	got := SecretsOf([]string{
		"GITHUB_TOKEN=value1", "STRIPE_KEY=value2", "DATABASE_URL=postgres://me:value3@db/x", "MYSQL_PWD=value4",
		"PWD=/home/me", "OLDPWD=/home/me", "GIT_AUTHOR_NAME=someone", "SSH_AUTH_SOCK=/run/agent", "USE_AUTH=false",
		"GOPRIVATE=example.com", "XAUTHORITY=/run/xauth", "malformed",
	})
	if want := []string{"value1", "value2", "value3", "value4"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestASecretInTheCommandIsHiddenWhereItIsRepeated(t *testing.T) {
	r := Record{
		Command: "PASS=hunter2 login; echo hunter2; TOKEN=host.example curl host.example", Stdout: "hunter2\n",
		Reason: "it prints hunter2", Receipt: []byte(`{"notices":["hunter2"]}`), HostsReached: []string{"host.example:443"},
	}
	check(t, Redactor{}.record(&r, 4096))
	if all := fmt.Sprint(r.Command, r.Stdout, r.Reason, string(r.Receipt)); strings.Contains(all, "hunter2") {
		t.Errorf("the secret is in %s", all)
	}
	if r.HostsReached[0] != "host.example:443" {
		t.Errorf("the command hid its host: %q", r.HostsReached)
	}
}

func TestStringsKeepsTheShapeOfADocument(t *testing.T) {
	got := testRedactor(t).Strings([]byte(`{"known-value": ["mysql -p\"S\""], "credentials": {"n": 1}}`))
	if want := `{"known-value": ["mysql -p\"[REDACTED]\""], "credentials": {"n": 1}}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestKnownSecretsCoverWhatAPlainSearchFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	anyText := func(length int) string {
		text := make([]byte, length)
		for i := range text {
			text[i] = "ab"[random.IntN(2)]
		}
		return string(text)
	}
	for range 300 {
		long := anyText(1 + maxPiece*random.IntN(4) + minSecret)
		values := []string{long}
		for range random.IntN(20) {
			values = append(values, anyText(minSecret+random.IntN(8)))
		}
		text := anyText(50) + long + anyText(50)
		got, want := make([]bool, len(text)), make([]bool, len(text))
		for _, found := range newKnownSecrets(values).appendMatches(nil, text) {
			for i := found.start; i < found.end; i++ {
				got[i] = true
			}
		}
		for start := range text {
			for _, value := range values {
				for i := 0; i < len(value) && strings.HasPrefix(text[start:], value); i++ {
					want[start+i] = true
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the matches of %q in %q differ", values, text)
		}
	}
}

// A search for each value in turn would make 400 million matches here.
func TestManySecretsInALongText(t *testing.T) {
	const count = 20_000
	var values []string
	for i := range count {
		values = append(values, "same-value", fmt.Sprint("value-", i))
	}
	got := Redactor{}.With(values).Text(strings.Join(values, " "))
	if want := strings.TrimSpace(strings.Repeat(redacted+" ", 2*count)); got != want {
		t.Errorf("got %.200s", got)
	}
}

func TestARefusalsCodeIsNoSecretsName(t *testing.T) {
	redactor, _ := NewRedactor(nil, nil)
	const reason = "credential_unavailable: the variable is not set"
	r := Record{Code: "credential_unavailable", Reason: reason}
	if err := redactor.record(&r, 0); err != nil || r.Reason != reason {
		t.Errorf("%q, %v", r.Reason, err)
	}
}
