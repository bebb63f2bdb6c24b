package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"bulkhead/internal/remedy"
)

func registrySource(text string, keychain authn.Keychain) (source, error) {
	ref, err := name.ParseReference(text)
	if err != nil {
		return source{}, remedy.Errorf("write [REGISTRY/]NAME[:TAG|@DIGEST] in lower case, or a path that starts with ./",
			"not an image reference")
	}
	return source{name: ref.Name(), open: func(ctx context.Context, _ string, _ *progress) (found, error) {
		f, err := openRemote(ctx, ref, keychain)
		return f, advise(err, ref.Context().RegistryStr())
	}}, nil
}

func openRemote(ctx context.Context, ref name.Reference, keychain authn.Keychain) (found, error) {
	// Credentials are read here, on the host, and go to the registry alone. Nothing of them is cached.
	auth, err := authn.Resolve(ctx, keychain, ref.Context())
	if err != nil {
		return found{}, remedy.Errorf("mend config.json, or point DOCKER_CONFIG at an empty directory",
			"read the Docker credentials: %w", err)
	}
	desc, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuth(auth))
	if err != nil {
		return found{}, err
	}
	if desc.MediaType.IsIndex() {
		index, err := desc.ImageIndex()
		if err != nil {
			return found{}, err
		}
		return fromIndex(index)
	}
	img, err := desc.Image()
	if err != nil {
		return found{}, err
	}
	return fromManifest(img)
}

// advise adds the likely fix to a registry's error.
func advise(err error, registry string) error {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return remedy.Errorf(fmt.Sprintf("check the name, or run `docker login %s`", registry), "access refused (%w)", err)
		case http.StatusNotFound:
			return remedy.Errorf("check the name and tag", "not found (%w)", err)
		case http.StatusTooManyRequests:
			return remedy.Errorf(fmt.Sprintf("wait, or run `docker login %s`", registry), "rate limited (%w)", err)
		}
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return remedy.Errorf("check the network and HTTPS_PROXY, or name a saved image tar", "cannot reach %s (%w)", registry, err)
	}
	return err
}
