package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
	"bulkhead/internal/mcp"
	"bulkhead/internal/remote"
	"bulkhead/internal/tomlfile"
	"bulkhead/internal/web"
)

// httpFlags are --http, and the flags that mean nothing without it.
type httpFlags struct {
	remote.Options
	tokenFile, drain string
	dependent        *pflag.FlagSet
}

func addHTTPFlags(set *pflag.FlagSet) *httpFlags {
	f := &httpFlags{dependent: pflag.NewFlagSet("http", pflag.ContinueOnError)}
	set.StringVar(&f.Address, "http", "", "serve at `ADDR`/mcp, such as 127.0.0.1:8080, in place of stdio")
	d := f.dependent
	d.SortFlags = false
	d.StringVar(&f.tokenFile, "token-file", "", "a `FILE` with the token, or with NAME TOKEN [PROFILE] for each tenant (default: $BULKHEAD_TOKEN, or a new token)")
	d.StringVar(&f.CertFile, "tls-cert", "", "the certificate's PEM `FILE`")
	d.StringVar(&f.KeyFile, "tls-key", "", "the private key's PEM `FILE`")
	d.BoolVar(&f.BehindProxy, "behind-proxy", false, "a proxy in front provides TLS")
	d.StringSliceVar(&f.Hosts, "http-host", nil, "also answer to this host `NAME`")
	d.BoolVar(&f.Executor, "executor", false, "also serve mcp-shell-server's remote executor, at /v1/exec")
	d.StringVar(&f.drain, "drain", "30s", "how much `TIME` running jobs get to end at shutdown")
	set.AddFlagSet(d)
	return f
}

// stray refuses a flag that would have no effect.
func (f *httpFlags) stray() (err error) {
	f.dependent.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s needs --http ADDR; add that, or leave the flag out", flag.Name)
		}
	})
	return err
}

// readGrants returns the token that it made up, if the operator gave none.
func (f *httpFlags) readGrants(dirs config.Dirs) (generated string, err error) {
	for _, path := range []*string{&f.tokenFile, &f.CertFile, &f.KeyFile} {
		if *path != "" {
			*path = dirs.Path(*path, ".")
		}
	}
	token := strings.TrimSpace(os.Getenv("BULKHEAD_TOKEN"))
	switch {
	case f.tokenFile != "":
		if f.Grants, err = remote.ReadTokens(f.tokenFile); err != nil {
			return "", fmt.Errorf("--token-file: %w", err)
		}
		return "", nil
	case token == "":
		token = web.NewToken()
		generated = token
	}
	if err := remote.CheckToken(token); err != nil {
		return "", fmt.Errorf("BULKHEAD_TOKEN: %w", err)
	}
	f.Grants = []remote.Grant{{Token: token}}
	return generated, nil
}

// configs returns the configuration of each grant that runs commands. A tenant's User is its name.
func (f *httpFlags) configs(s *serving, attester string) (configs []engine.Config, err error) {
	for _, g := range f.Grants {
		if g.Name == remote.Monitor {
			continue
		}
		flags := *s.flags
		flags.Profile = cmp.Or(g.Profile, flags.Profile)
		if isProfileFile(g.Profile) {
			flags.Profile = s.dirs.Path(g.Profile, filepath.Dir(f.tokenFile))
		}
		c, err := configure(&flags, s.sets)
		if err == nil && g.Name != "" {
			err = remote.Lodge(&c, g.Name)
		}
		if err == nil {
			err = remote.Hide(&c, slices.DeleteFunc([]string{f.tokenFile, f.KeyFile}, func(path string) bool { return path == "" }))
		}
		if err != nil {
			return nil, err
		}
		c.Attester = attester
		configs = append(configs, c)
	}
	if f.tenanted() {
		err = remote.CheckApart(configs)
	}
	return configs, err
}

func (f *httpFlags) tenanted() bool {
	return slices.ContainsFunc(f.Grants, func(g remote.Grant) bool { return g.Name != "" && g.Name != remote.Monitor })
}

// serve serves until ctx ends, and then drains until the jobs have ended, the time is up or a second signal comes.
func (f *httpFlags) serve(ctx context.Context, s *serving) error {
	var drain tomlfile.Duration
	if err := drain.UnmarshalText([]byte(f.drain)); err != nil {
		return fmt.Errorf("--drain: %w", err)
	}
	generated, err := f.readGrants(s.dirs)
	if err != nil {
		return err
	}
	// Both keep state, and settings from the environment, that are the whole process's.
	if f.tenanted() && (s.viewer != "" || len(s.sets) > 1 || s.sets[0].Identity().Name != mcp.Default{}.Identity().Name) {
		return errors.New("--viewer and the drop-in sets of tools serve one user; leave them out, or give the token file a single token with no name")
	}
	f.Version = Version()
	listener, err := remote.Listen(f.Options)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	defer listener.Close()
	configs, err := f.configs(s, listener.Attester())
	if err != nil {
		return err
	}

	life, end := context.WithCancel(context.WithoutCancel(ctx)) // outlasts the drain
	ctx, quit := context.WithCancel(ctx)
	servers := map[string]*mcp.Server{}
	defer func() {
		quit()
		end()
		var closing sync.WaitGroup
		for _, server := range servers {
			closing.Go(server.Engine.Close)
		}
		closing.Wait()
	}()
	for _, c := range configs {
		name, logs := "", s.logs
		if f.tenanted() { // the process's log tells of every tenant, so none gets it
			name, logs = c.User, logging.NewForwarder()
		}
		server, err := newServer(life, c, s.sets, logs)
		if err != nil {
			return err
		}
		servers[name] = server
	}
	if only := servers[""]; only != nil { // a tenant's sandbox opens at its first command
		if only.Stdio != nil {
			return errors.New("this set's line protocol is spoken on stdio only; leave it or --http out")
		}
		stop, err := s.prepare(life, only)
		if err != nil {
			return err
		}
		defer stop()
		go func() {
			select {
			case <-only.Quitting:
				quit()
			case <-ctx.Done():
			}
		}()
	}
	if generated != "" {
		say("the token is %s", generated)
	}
	say("serving MCP at %s/mcp", listener.URL())
	return listener.Serve(ctx, servers, func() context.Context {
		patience, cancel := context.WithTimeout(life, drain.Duration)
		context.AfterFunc(life, cancel)
		patience, _ = untilSignal(patience) // held until the process ends, so that a third cannot cut the clean-up short
		say("draining: running jobs have %s to end; signal again to stop them now", drain.Duration)
		return patience
	})
}
