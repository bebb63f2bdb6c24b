//go:build tools

package tools

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

const dummyLogin = "dummy-login-4f9a1c7e2b"

// privateRegistry is a registry that answers 401 to any request without dummyLogin.
func (m *machine) privateRegistry() (r *registry, flags []string) {
	r = m.registry("https")
	open := r.Config.Handler
	r.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != dummyLogin && !strings.HasSuffix(request.Header.Get("Authorization"), dummyLogin) {
			w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if request.URL.Path == "/cargo/config.json" {
			fmt.Fprintf(w, `{"dl": "%s/crates", "auth-required": true}`, r.url)
			return
		}
		open.ServeHTTP(w, request)
	})
	m.configure(r)
	m.Env = append(m.Env, "LOGIN="+dummyLogin)
	return r, []string{"--credential", strings.TrimPrefix(r.url, "https://") + "=LOGIN", "--allow-host", "127.0.0.1"}
}

func TestClientsTrustTheProxyWithNoSetUp(t *testing.T) {
	t.Parallel()
	const hello = "hello from the mock"
	for _, c := range []struct{ name, programs, inside, want string }{
		{"fetch", "node", `node -e 'fetch(process.env.URL + "/hello", {headers: {authorization: process.env.LOGIN}}).then(r => r.text()).then(console.log)'`, hello},
		{"python", "python3", `python3 -c 'import os, urllib.request as r
print(r.urlopen(r.Request(os.environ["URL"] + "/hello", headers={"Authorization": os.environ["LOGIN"]})).read())'`, hello},
		{"go", "go", `GOPROXY=https://me:$LOGIN@${URL#https://}/go go mod download -json mock.test/beta@v1.0.0`, `"Zip"`},
		{"cargo", "cargo", `cargo init -q --vcs none; echo 'beta = {version = "1", registry = "private"}' >>Cargo.toml; rm ~/.cargo/config.toml
export CARGO_REGISTRIES_PRIVATE_INDEX=sparse+$URL/cargo/ CARGO_REGISTRIES_PRIVATE_TOKEN=$LOGIN
CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token CARGO_NET_RETRY=0 cargo fetch`, "Downloaded beta"},
		{"java", "java", `cat >Get.java <<'END'
class Get { public static void main(String[] none) throws Exception {
	var request = java.net.http.HttpRequest.newBuilder(java.net.URI.create(System.getenv("URL") + "/hello"));
	request.header("Authorization", System.getenv("LOGIN"));
	var body = java.net.http.HttpResponse.BodyHandlers.ofString();
	System.out.println(java.net.http.HttpClient.newHttpClient().send(request.build(), body).body());
} }
END
java Get.java`, hello},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMachine(t, harness.Unprivileged(t), "landlock", c.programs)
			r, flags := m.privateRegistry()
			harness.Contains(t, m.inside("export URL="+r.url+"; "+c.inside, flags...), c.want)
		})
	}
}

func TestAPrivateRegistryWorksThroughTheUsersOwnSettings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ programs, setUp, install, want string }{
		{"npm", `echo "${URL#https:}/npm/:_authToken=$LOGIN" >>~/.npmrc; echo {} >package.json`, "npm install alpha", "added 1 package"},
		{"python3", `sed -i "s|https://|https://me:$LOGIN@|" ~/.config/pip/pip.conf; python3 -m venv env`, "env/bin/pip install alpha", "installed alpha"},
	} {
		t.Run(c.programs, func(t *testing.T) {
			m := newMachine(t, harness.Unprivileged(t), "landlock", c.programs)
			r, flags := m.privateRegistry()
			m.onHost("URL=" + r.url + "; " + c.setUp)
			denied := m.inside(c.install+" 2>&1 || true", r.allow...)
			harness.Contains(t, denied, "denied login mock.test", "--credential mock.test")
			installed := m.inside(c.install+"; cat ~/.npmrc ~/.config/pip/pip.conf", flags...)
			harness.Contains(t, installed, c.want, "bulkhead-placeholder")
			if strings.Contains(denied+installed, dummyLogin) {
				t.Errorf("the login got in:\n%s%s", denied, installed)
			}
		})
	}
}
