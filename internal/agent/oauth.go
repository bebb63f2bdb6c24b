package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/credentials"
	"bulkhead/internal/mounts"
	"bulkhead/internal/platform"
	"bulkhead/policy"
)

// subscription is an OAuth login in a client's file on the host. It is renewed there, as the client would renew it. The
// client inside has a stand-in that never expires.
type subscription struct {
	file string
	// at leads to the table with the tokens, and the rest are keys in it. expiry is in milliseconds; without one the access
	// token is a JWT that says.
	at                                []string
	access, refresh, expiry, identity string
	tokenURL                          string
	// application returns what identifies the client to the provider.
	application func() (map[string]string, error)
	asForm      bool
	// renewed, if set, notes the time of a renewal in the file.
	renewed func(file tree)
}

const (
	// expiryMargin lets a request arrive before its token expires.
	expiryMargin = time.Minute
	renewTimeout = 30 * time.Second
	// never is the expiry of a stand-in: the year 2100, in milliseconds.
	never = 4102444800000
)

func publicClient(id string) func() (map[string]string, error) {
	return func() (map[string]string, error) { return map[string]string{"client_id": id}, nil }
}

// addSubscription adds a credential for each host, with the requests that it is limited to. It turns the tokens in file, which
// is s.file, into stand-ins.
func (p *preparation) addSubscription(variable string, s subscription, file tree, hosts map[string][]string) {
	tokens := file.at(s.at...)
	p.home.noteLogins(tokens.text(s.access), tokens.text(s.refresh))
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		tokens[s.access] = p.addCredential(policy.Credential{Host: host, Variable: variable, Allow: hosts[host]}, s.fetch)
	}
	tokens[s.refresh] = "bulkhead-renews-this-login-on-the-host"
	if s.expiry != "" {
		tokens[s.expiry] = never
	}
	if header, claims := splitJWT(tokens.text(s.identity)); claims != "" { // without its signature it proves nothing
		tokens[s.identity] = header + "." + claims + ".unsigned"
	} else {
		delete(tokens, s.identity)
	}
}

// fetch is a credentials.Source. The first call never waits for the provider, so that a start does not.
func (s subscription) fetch(ctx context.Context, spent string) (credentials.Value, error) {
	path := mounts.RealPath(s.file)
	if spent == "" {
		return s.current(path)
	}
	unlock, err := takeTurn(ctx, filepath.Dir(path))
	if err != nil {
		return credentials.Value{}, err
	}
	defer unlock()
	current, err := s.current(path)
	isGood := current.Secret != spent && (current.Expires.IsZero() || time.Now().Before(current.Expires))
	if err != nil || isGood {
		return current, err
	}
	// Once the provider has answered, the old refresh token is void. So the request that asked must not cut this short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewTimeout)
	defer cancel()
	failure := s.renew(ctx, path)
	latest, err := s.current(path)
	if failure != nil && latest.Secret == current.Secret { // otherwise the client on the host was quicker
		return latest, fmt.Errorf("the login in %s could not be renewed: %w; log in again on the host", s.file, failure)
	}
	return latest, err
}

// takeTurn waits for other agents that are renewing a login in dir, since a refresh token works once.
func takeTurn(ctx context.Context, dir string) (unlock func(), err error) {
	lock, err := platform.OpenDirLock(dir)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = lock.Close() }
	for errors.Is(platform.Lock(lock, platform.Exclusive), platform.ErrLocked) {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			unlock()
			return nil, ctx.Err()
		}
	}
	return unlock, nil
}

func readLogin(path string) (tree, format, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, format{}, err
	}
	f := formatOf(path)
	file, err := f.parse(string(text))
	if err != nil { // it could quote a token
		return nil, f, fmt.Errorf("%s is not well formed", path)
	}
	return file, f, nil
}

func (s subscription) current(path string) (credentials.Value, error) {
	file, _, err := readLogin(path)
	tokens := file.at(s.at...)
	value := credentials.Value{Secret: tokens.text(s.access)}
	expiry := tokens.number(s.expiry)
	if s.expiry == "" {
		expiry = 1000 * claimsOf(value.Secret).number("exp")
	}
	if expiry > 0 {
		value.Expires = time.UnixMilli(expiry).Add(-expiryMargin)
	}
	return value, err
}

// grant is a provider's answer to a refresh token.
type grant struct {
	Access   string `json:"access_token"`
	Refresh  string `json:"refresh_token"`
	Identity string `json:"id_token"`
	Seconds  int64  `json:"expires_in"`
}

func (s subscription) renew(ctx context.Context, path string) error {
	if err := platform.WritableDir(filepath.Dir(path)); err != nil {
		return fmt.Errorf("the new one could not be stored: %w", err)
	}
	file, _, err := readLogin(path)
	if err != nil {
		return err
	}
	granted, err := s.ask(ctx, file.at(s.at...).text(s.refresh))
	if err != nil {
		return err
	}
	file, f, err := readLogin(path) // the client on the host may have changed another part meanwhile
	if err != nil {
		return err
	}
	tokens := file.make(s.at...)
	tokens[s.access] = granted.Access
	tokens[s.refresh] = cmp.Or(granted.Refresh, tokens.text(s.refresh))
	if s.identity != "" && granted.Identity != "" {
		tokens[s.identity] = granted.Identity
	}
	if s.expiry != "" {
		const usualSeconds = 3600
		tokens[s.expiry] = time.Now().UnixMilli() + 1000*cmp.Or(granted.Seconds, usualSeconds)
	}
	if s.renewed != nil {
		s.renewed(file)
	}
	return atomicfile.WriteSynced(path, []byte(f.encode(file)), 0o600)
}

func (s subscription) ask(ctx context.Context, refreshToken string) (granted grant, err error) {
	fields, err := s.application()
	if err != nil {
		return granted, err
	}
	fields["grant_type"] = "refresh_token"
	fields["refresh_token"] = refreshToken
	body, _ := json.Marshal(fields) // plain data
	contentType := "application/json"
	if s.asForm {
		form := url.Values{}
		for name, value := range fields {
			form.Set(name, value)
		}
		body, contentType = []byte(form.Encode()), "application/x-www-form-urlencoded"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.tokenURL, bytes.NewReader(body))
	if err != nil {
		return granted, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := http.DefaultTransport.RoundTrip(request) // which follows no redirect
	if err != nil {
		return granted, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return granted, fmt.Errorf("%s answered %d", request.Host, response.StatusCode)
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&granted) != nil || granted.Access == "" {
		return granted, errors.New(request.Host + " sent no token")
	}
	return granted, nil
}

func splitJWT(token string) (header, claims string) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return "", ""
	}
	return parts[0], parts[1]
}

// claimsOf returns what a JWT says of itself, or nothing for another kind of token.
func claimsOf(token string) tree {
	_, claims := splitJWT(token)
	text, _ := base64.RawURLEncoding.DecodeString(claims)
	parsed, _ := formatOf("").parse(string(text))
	return parsed
}
