package image

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"bulkhead/internal/remedy"
	"bulkhead/policy"
)

// source is somewhere an image comes from.
type source struct {
	// name is the full reference or absolute path.
	name string
	// stamp changes when a local image does. A registry reference has none.
	stamp string
	// open finds this platform's image. It may create the directory scratch.
	open func(ctx context.Context, scratch string, p *progress) (found, error)
}

// found is an image whose layers have yet to be read.
type found struct {
	image v1.Image
	// digest was computed from the bytes read, never taken on trust, since it is the cache's key.
	digest v1.Hash
	// config is the digest that the image's config must have.
	config v1.Hash
	// size is that of the layers as stored, or 0 if unknown.
	size int64
}

func locate(ref string, keychain authn.Keychain) (source, error) {
	if policy.IsImagePath(ref) {
		return localSource(ref)
	}
	if !strings.ContainsAny(ref, ":@") {
		if _, err := os.Stat(filepath.Join(ref, "oci-layout")); err == nil && ref != "" {
			return source{}, remedy.Errorf(fmt.Sprintf("write ./%s or %s:latest", ref, ref),
				"this could be a directory or a registry's image")
		}
	}
	return registrySource(ref, keychain)
}

func thisPlatform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// maxIndexDepth bounds indexes within indexes. A saved multi-platform image has two levels.
const maxIndexDepth = 4

func fromIndex(index v1.ImageIndex) (found, error) {
	for range maxIndexDepth {
		manifest, err := index.IndexManifest()
		if err != nil {
			return found{}, err
		}
		desc, err := choose(manifest.Manifests, thisPlatform())
		if err != nil {
			return found{}, err
		}
		if desc.MediaType.IsImage() {
			img, err := index.Image(desc.Digest)
			if err != nil {
				return found{}, err
			}
			return fromManifest(img)
		}
		if index, err = index.ImageIndex(desc.Digest); err != nil {
			return found{}, err
		}
	}
	return found{}, remedy.Errorf("export the one image that you want", "its indexes nest more than %d deep", maxIndexDepth)
}

// choose picks the entry of an index for a platform. Of its variants the baseline wins, as every CPU runs that.
func choose(entries []v1.Descriptor, want v1.Platform) (v1.Descriptor, error) {
	var best *v1.Descriptor
	var offered []string
	ambiguous := false
	for _, entry := range entries {
		switch {
		case !entry.MediaType.IsImage() && !entry.MediaType.IsIndex():
		case entry.Platform != nil && !entry.Platform.Satisfies(want):
			if entry.Platform.OS != "unknown" { // Attestations pose as this platform.
				offered = append(offered, entry.Platform.String())
			}
		case best == nil || variant(entry) < variant(*best):
			best, ambiguous = &entry, false
		case variant(entry) == variant(*best) && entry.Digest != best.Digest:
			// The first match wins between a platform's encodings, but differently named entries are different images.
			ambiguous = ambiguous || entry.Platform == nil || entry.Annotations[refName] != best.Annotations[refName]
		}
	}
	switch {
	case best == nil:
		return v1.Descriptor{}, remedy.Errorf("use one built for this machine",
			"it has no image for %s, only for %q", want, offered)
	case ambiguous:
		return v1.Descriptor{}, errSeveralImages
	}
	return *best, nil
}

const refName = "org.opencontainers.image.ref.name"

var errSeveralImages = remedy.Errorf("export only the one that you want", "it holds several images")

func variant(d v1.Descriptor) string {
	if d.Platform == nil {
		return ""
	}
	return d.Platform.Variant
}

func fromManifest(img v1.Image) (found, error) {
	manifest, err := img.Manifest()
	if err != nil {
		return found{}, err
	}
	if !manifest.Config.MediaType.IsConfig() {
		return found{}, remedy.Errorf("name a container image", "it is an artifact of type %q", manifest.Config.MediaType)
	}
	f := found{image: img, config: manifest.Config.Digest}
	for _, layer := range manifest.Layers {
		f.size += layer.Size
	}
	f.digest, err = img.Digest()
	return f, err
}
