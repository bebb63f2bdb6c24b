// Package image turns a container image into a root filesystem in a cache. Fetch is its one entry point.
//
// An image is untrusted: its bytes are checked against their digests, and unpacking it is bounded and confined to
// one folder. It appears in the cache by a single rename, so a reader finds all of it or none.
package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"bulkhead/internal/remedy"
)

// Options says where and how an image is fetched.
type Options struct {
	// CacheDir holds unpacked images, and is created if missing. No sandbox may be able to write to it.
	CacheDir string
	// Progress receives lines for a person while an image is pulled, and nothing on a cache hit. Nil discards them.
	Progress io.Writer
	// Refresh asks the registry what a tag means now. Without it a tag keeps the digest it had when first pulled.
	Refresh bool
	// Keychain has the logins to registries. Nil reads Docker's, in this process.
	Keychain authn.Keychain
}

// Image is an unpacked image.
type Image struct {
	// Root is the root filesystem. Every user of the image shares it, so it must be mounted read-only.
	Root string
	// Digest names this platform's manifest or, for an older `docker save` tar that has none, the image's config.
	Digest string
	// Env holds the image's KEY=VALUE settings.
	Env []string
}

// stallLimit ends a pull that receives nothing. There is no limit on a pull that keeps moving.
const stallLimit = 2 * time.Minute

// Fetch returns the image that ref names: a registry reference, an OCI layout directory, or a tar from
// `docker save` or in OCI archive form. A path starts with "/" or ".", or ends in ".tar".
//
// A reference that was fetched before, or a local image that has not changed, is answered from the cache alone.
// Any number of processes may fetch at once.
func Fetch(ctx context.Context, ref string, opts Options) (Image, error) {
	img, err := fetch(ctx, ref, opts)
	if err != nil {
		return Image{}, fmt.Errorf("image %q: %w", ref, err)
	}
	return img, nil
}

func fetch(ctx context.Context, ref string, opts Options) (Image, error) {
	if opts.Keychain == nil {
		opts.Keychain = authn.DefaultKeychain
	}
	src, err := locate(ref, opts.Keychain)
	if err != nil {
		return Image{}, err
	}
	c, err := openCache(opts.CacheDir)
	if err != nil {
		return Image{}, err
	}
	c.sweep()
	if !opts.Refresh {
		if img, err := c.lookup(src); !errors.Is(err, errNotCached) {
			return img, err
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() {
		cancel(remedy.Errorf("check the connection and try again", "nothing arrived for %v", stallLimit))
	})
	defer stall.Stop()
	if opts.Progress == nil {
		opts.Progress = io.Discard
	}
	img, err := pull(ctx, c, src, &progress{out: opts.Progress, stall: stall})
	if err != nil && ctx.Err() != nil {
		return Image{}, context.Cause(ctx)
	}
	return img, err
}

func pull(ctx context.Context, c cache, src source, p *progress) (Image, error) {
	work, err := c.begin()
	if err != nil {
		return Image{}, err
	}
	defer work.discard()

	p.printf("fetching %q", src.name)
	found, err := src.open(ctx, work.path("archive"), p)
	if err != nil {
		return Image{}, err
	}
	img, err := c.image(found.digest)
	if errors.Is(err, errNotCached) {
		var env []string
		if env, err = unpackImage(ctx, found, work.path("image", "rootfs"), p); err != nil {
			return Image{}, err
		}
		img, err = c.commit(work, found.digest, env)
	}
	if err != nil {
		return Image{}, err
	}
	p.printf("ready as %s", img.Digest)
	return img, c.remember(src, img.Digest)
}
