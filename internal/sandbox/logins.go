package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/credentials"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// logins are what a sandbox's commands can use and never hold. The zero value has none.
type logins struct {
	store *credentials.Store
	roots credentials.Roots
	// removeFiles takes away what was written for this sandbox. It may be nil.
	removeFiles func()
}

func (l logins) close() {
	if l.removeFiles != nil {
		l.removeFiles()
	}
}

// checkCredentials refuses credentials that could never work, and reads no value.
func checkCredentials(p policy.Policy) (credentials.Entries, error) {
	if len(p.Net.Credentials) > 0 && (p.Unconfined || p.Net.Open) {
		return nil, fmt.Errorf("a credential is added by the proxy, and profile %q has the host's network with none; "+
			"use --profile workspace, with --allow-host for other hosts", p.Profile)
	}
	return credentials.Parse(p.Net.Credentials)
}

// openLogins fetches the pool's credentials, and adds what commands need of them to a fitted policy.
func (p *Pool) openLogins(ctx context.Context, fitted *policy.Policy) (l logins, err error) {
	stated := p.stated.Load()
	if len(stated.credentials) == 0 {
		return logins{}, nil
	}
	config := p.manager.config
	// The values outlast a sandbox, so that a password manager is not asked each time that one opens.
	if l.store = p.store.Load(); l.store == nil {
		l.store, err = credentials.Open(ctx, stated.credentials, credentials.Host{
			Path:    func(name string) string { return config.Dirs.Path(name, fitted.Workspace) },
			Run:     credentials.Runner(fitted.Clone()),
			Sources: config.CredentialSources,
		})
		if errors.Is(err, credentials.ErrNoValue) {
			return logins{}, backends.Refuse("credential_unavailable", "provide the value on the host, or leave the credential out", "%v", err)
		} else if err != nil {
			return logins{}, err
		}
		p.store.Store(l.store)
	}
	l.roots = credentials.LoadRoots(stated.policy.Env)
	l.removeFiles, err = l.store.Furnish(fitted, l.roots, filepath.Join(mounts.RealPath(config.Dirs.Cache), "trust"))
	return l, err
}

// noteUse tells every running job that a credential was used, and the audit log too if that is news.
func (s *Sandbox) noteUse(use backends.CredentialUse) {
	s.amendJobs(func(receipt *backends.Receipt) {
		if !slices.Contains(receipt.CredentialsUsed, use) && len(receipt.CredentialsUsed) < maxHostsInReceipt {
			receipt.CredentialsUsed = append(slices.Clone(receipt.CredentialsUsed), use)
		}
	})
	s.mu.Lock()
	isNew := !slices.Contains(s.usesSeen, use) && len(s.usesSeen) < maxHostsRecorded
	if isNew {
		s.usesSeen = append(s.usesSeen, use)
	}
	s.mu.Unlock()
	if !isNew {
		return
	}
	record := audit.Record{
		Kind: audit.KindNetwork, Backend: s.Backend, Profile: s.Policy.Profile, PolicyDigest: s.Terms().Digest,
		Reason: "a credential was used", CredentialsUsed: []backends.CredentialUse{use},
	}
	if err := s.pool.manager.config.Audit(record); err != nil {
		slog.Warn("the use of a credential could not be recorded", "name", use.Name, "for", cmp.Or(use.Host, use.SignedWith), "error", err)
	}
}

func (s *Sandbox) amendJobs(change func(*backends.Receipt)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for job := range s.jobs {
		job.Amend(change)
	}
}
