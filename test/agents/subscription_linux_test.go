//go:build tools

package agents

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"bulkhead/test/agents/model"
	"bulkhead/test/harness"
)

// provider stands for every host of the clients' makers. It gives out numbered tokens, and takes only the latest.
type provider struct {
	model *model.Model
	mu    sync.Mutex
	// issued is the number of the latest tokens. revoked means that their access token no longer works.
	issued  int
	revoked bool
}

func accessToken(number int) string  { return fmt.Sprint("dummy-access-token-", number) }
func refreshToken(number int) string { return fmt.Sprint("dummy-refresh-token-", number) }

func (p *provider) accepts(request *http.Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.revoked && hasLogin(accessToken(p.issued))(request)
}

func (p *provider) revoke() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.revoked = true
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch {
	case strings.HasSuffix(r.URL.Path, "/token"):
		p.renew(w, r)
	case strings.HasSuffix(r.URL.Path, "tokeninfo"), strings.HasSuffix(r.URL.Path, ":loadCodeAssist"):
		fmt.Fprint(w, `{"expires_in": 3600, "scope": "all", "currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "mock"}`)
	case strings.HasSuffix(r.URL.Path, "/accounts/check"):
		fmt.Fprint(w, `{"accounts": [{"id": "a", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]}`)
	case r.Header.Get("Upgrade") != "": // Codex then goes on without WebSockets
		w.WriteHeader(http.StatusUpgradeRequired)
	default:
		p.model.ServeHTTP(w, r)
	}
}

func (p *provider) renew(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	if !strings.Contains(string(body), refreshToken(p.issued)) || !strings.Contains(string(body), "client_id") {
		http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		return
	}
	p.issued++
	p.revoked = false
	fmt.Fprintf(w, `{"access_token": %q, "refresh_token": %q, "expires_in": 3600}`, accessToken(p.issued), refreshToken(p.issued))
}

// serveProvider answers on port 443 of the tests' own loopback, to which testdata/hosts leads the makers' names.
func (r *rig) serveProvider() *provider {
	p := &provider{model: r.model}
	r.model.Accepts = p.accepts
	hosts, err := os.ReadFile("testdata/hosts")
	r.Must(err)
	certificate, file := r.Certificate(strings.Fields(string(hosts))[1:]...)
	r.Env = append(r.Env, "SSL_CERT_FILE="+file)
	server := httptest.NewUnstartedServer(p)
	r.Must(server.Listener.Close())
	server.Listener, err = net.Listen("tcp", "127.0.0.1:443")
	r.Must(err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	r.t.Cleanup(server.Close)
	return p
}

// logIn leaves the client with nothing but a subscription, and returns its file. Where a file gives an expiry, that has passed.
func (r *rig) logIn() string {
	r.Env = slices.DeleteFunc(r.Env, func(entry string) bool {
		return strings.Contains(entry, dummyKey) || strings.Contains(entry, r.url) || strings.Contains(entry, "NONESSENTIAL")
	})
	claims := base64.RawURLEncoding.EncodeToString([]byte(`{"email": "tester@mock.test", "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}}`))
	var file, text string
	switch r.name {
	case "claude":
		file, text = ".claude/.credentials.json", `{"claudeAiOauth": {"accessToken": %q, "refreshToken": %q, "expiresAt": 1000,
			"scopes": ["user:inference", "user:profile"]}, "mcpOAuth": {"wiki": {"accessToken": "dummy-access-token-of-a-server"}}}`
	case "codex":
		r.Write(r.Home+"/.codex/config.toml", "model = 'gpt-5.5'\n[features]\nenable_request_compression = false\n")
		file, text = ".codex/auth.json", `{"auth_mode": "chatgpt", "OPENAI_API_KEY": null, "last_refresh": "2020-01-01T00:00:00Z",
			"tokens": {"id_token": "e30.`+claims+`.dummy-signature", "access_token": %q, "refresh_token": %q, "account_id": "a"}}`
	case "gemini":
		r.Write(r.Home+"/.gemini/settings.json", `{"security": {"auth": {"selectedType": "oauth-personal"}}}`)
		file, text = ".gemini/oauth_creds.json", `{"access_token": %q, "refresh_token": %q, "expiry_date": 1000, "token_type": "Bearer"}`
	case "opencode":
		r.Write(r.Home+"/.config/opencode/opencode.json", `{"model": "openai/gpt-5.5", "permission": "allow"}`)
		file, text = ".local/share/opencode/auth.json", `{"openai": {"type": "oauth", "access": %q, "refresh": %q, "expires": 1000, "accountId": "a"}}`
	}
	return r.Write(r.Home+"/"+file, fmt.Sprintf(text, accessToken(0), refreshToken(0)))
}

func TestAnAgentUsesASubscriptionThatItCannotRead(t *testing.T) {
	for _, c := range chosen() { // one at a time, since there is one port 443
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c)
			provider := r.serveProvider()
			file := r.logIn()
			r.model.Play(func([]string) model.Call {
				provider.revoke()
				return r.shell(searchForLogins)
			})
			result := r.inside("--allow-host", "127.0.0.1")
			harness.Contains(t, r.heard(1, result)[0], "bulkhead-renews-this-login")
			if result.Code != 0 || provider.issued == 0 || strings.Contains(result.Stderr, "denied") {
				t.Errorf("after %d renewals: %+v", provider.issued, result)
			}
			harness.Contains(t, r.Read(file), accessToken(provider.issued), refreshToken(provider.issued))
			for _, secret := range []string{"dummy-access-token", "dummy-refresh-token", "dummy-signature"} {
				if strings.Contains(r.model.Transcript(), secret) || r.stored(secret) != "" {
					t.Errorf("%s got in: %s", secret, r.stored(secret))
				}
			}
		})
	}
}
