package credentials

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/mask"
)

// PlaceholderPrefix starts every placeholder that Bulkhead makes up.
const PlaceholderPrefix = "bulkhead-placeholder-"

// ErrNoValue is in the error of a credential whose source failed.
var ErrNoValue = errors.New("has no value")

// Store holds the values of some credentials, in memory only. It is safe for concurrent use, and needs no closing.
type Store struct {
	logins    []*login
	authority *authority

	mu     sync.Mutex
	known  map[*login][]string // oldest first
	echoes atomic.Pointer[mask.Set]
}

// login is an entry with its value.
type login struct {
	Entry
	placeholder string
	source      Source
	renewable   bool

	// fetching holds a token while the source is asked, so that requests which wait for it can still give up.
	fetching chan struct{}
	value    Value
	renewed  time.Time // when a server's refusal last made us ask
}

// Open fetches every value, so that one which is missing is an error before anything runs.
func Open(ctx context.Context, entries Entries, host Host) (*Store, error) {
	authority, err := newAuthority()
	if err != nil {
		return nil, err
	}
	s := &Store{authority: authority, known: map[*login][]string{}}
	placeholders := map[string]string{} // entries for one variable have to share its placeholder
	for _, e := range entries {
		if e.Placeholder != "" {
			placeholders[e.Name()] = e.Placeholder
		} else if placeholders[e.Name()] == "" {
			placeholders[e.Name()] = PlaceholderPrefix + strings.ToLower(rand.Text())
		}
	}
	for _, e := range entries {
		l := &login{Entry: e, placeholder: placeholders[e.Name()], fetching: make(chan struct{}, 1)}
		l.source, l.renewable = host.sourceOf(e)
		if err := s.fetch(ctx, l); err != nil {
			return nil, err
		}
		s.logins = append(s.logins, l)
	}
	return s, nil
}

// fetch asks a login's source. The caller holds its token, or is the only one to know of it.
func (s *Store) fetch(ctx context.Context, l *login) error {
	value, err := l.source(ctx, l.value.Secret)
	value.Secret = strings.TrimSpace(value.Secret)
	if err == nil {
		err = checkSecret(value.Secret)
	}
	if err != nil {
		return fmt.Errorf("the credential %s for %s %w: %w", l.Name(), l.Host, ErrNoValue, err)
	}
	if value.Secret != l.value.Secret {
		s.learn(l, value.Secret)
	}
	l.value = value
	return nil
}

// current returns a login's value, fetched again if it has expired, or if it is the one that a server has refused.
func (s *Store) current(ctx context.Context, l *login, refused string) (Value, error) {
	select {
	case l.fetching <- struct{}{}:
		defer func() { <-l.fetching }()
	case <-ctx.Done():
		return Value{}, ctx.Err()
	}
	// A command can bring about refusals at will, and must not keep a program on the host running with them.
	const renewalPause = 5 * time.Second
	stale := !l.value.Expires.IsZero() && !time.Now().Before(l.value.Expires)
	if refused == l.value.Secret && time.Since(l.renewed) > renewalPause {
		l.renewed = time.Now()
		stale = true
	}
	if stale {
		if err := s.fetch(ctx, l); err != nil {
			return Value{}, err
		}
	}
	return l.value, nil
}

// learn adds a login's new value to those that are masked. Its last few stay, since a server may still repeat them.
func (s *Store) learn(l *login, secret string) {
	const mostKept = 8
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := append(s.known[l], secret)
	s.known[l] = kept[max(0, len(kept)-mostKept):]
	var secrets []mask.Secret
	for _, values := range s.known {
		for _, value := range values {
			for _, form := range echoForms(value) {
				secrets = append(secrets, mask.Secret{Value: form, Mask: strings.Repeat("*", len(form))})
			}
		}
	}
	s.echoes.Store(mask.NewSet(secrets))
}

// echoForms lists the ways in which a server may repeat a secret: as it is, in a URL, in JSON, and within base64.
func echoForms(secret string) []string {
	quoted, _ := json.Marshal(secret) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
	// Base64 takes three bytes at a time, so there is one form for each length of what comes before. The characters at
	// either end that also depend on the neighbours are left out.
	for before := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, before), secret...))
		first, end := (before*8+5)/6, (before+len(secret))*8/6
		forms = append(forms, encoded[first:end])
	}
	return forms
}

// Echoes returns every form of the values that a reply must not hold. It changes when a value is renewed.
func (s *Store) Echoes() *mask.Set { return s.echoes.Load() }

// Placeholder returns what a variable holds inside, or "" if it is not a credential's.
func (s *Store) Placeholder(variable string) string {
	for _, l := range s.logins {
		if slices.Contains(l.Variables, variable) {
			return l.placeholder
		}
	}
	return ""
}

// Covers reports whether any value may go to a host. A nil Store has none.
func (s *Store) Covers(host string, port int) bool {
	return s != nil && slices.ContainsFunc(s.logins, func(l *login) bool { return l.Covers(host, port) })
}
