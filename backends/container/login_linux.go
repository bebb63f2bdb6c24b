package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"bulkhead/backends/launch"
	"bulkhead/policy"
)

// loginArg, before a repository's name, makes the binary print the Docker credentials for it.
const loginArg = "__login"

func init() {
	if len(os.Args) == 3 && os.Args[1] == loginArg {
		if err := printLogin(os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func printLogin(repository string) error {
	target, err := name.NewRepository(repository)
	if err != nil {
		return err
	}
	auth, err := authn.DefaultKeychain.Resolve(target)
	if err != nil || auth == authn.Anonymous {
		return err
	}
	config, err := auth.Authorization()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(config)
}

// keychain reads the Docker credentials in a process of its own. Docker's config names helper programs, which are found
// on PATH, and the server's PATH may lead into the workspace, as an active virtualenv's does.
type keychain struct{ policy policy.Policy }

func (k keychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	return k.ResolveContext(context.Background(), target)
}

func (k keychain) ResolveContext(ctx context.Context, target authn.Resource) (authn.Authenticator, error) {
	cmd := exec.CommandContext(ctx, launch.Self, loginArg, target.String())
	cmd.Env, cmd.Dir, cmd.WaitDelay = append(os.Environ(), "PATH="+launch.TrustedPath(k.policy)), "/", time.Second
	for _, variable := range []string{"DOCKER_CONFIG", "REGISTRY_AUTH_FILE"} { // either may be relative
		if path, err := filepath.Abs(os.Getenv(variable)); err == nil && os.Getenv(variable) != "" {
			cmd.Env = append(cmd.Env, variable+"="+path)
		}
	}
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, errors.New(strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil || len(out) == 0 {
		return authn.Anonymous, err
	}
	var config authn.AuthConfig
	err = json.Unmarshal(out, &config)
	return authn.FromConfig(config), err
}
