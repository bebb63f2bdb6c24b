package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"bulkhead/internal/remedy"
)

// unpackImage stacks an image's layers in dir and returns its environment. The config and each layer are checked
// against their digests, so that a doctored local copy cannot fill the cache under a genuine image's name.
func unpackImage(ctx context.Context, f found, dir string, p *progress) ([]string, error) {
	config, err := readConfig(f)
	if err != nil {
		return nil, err
	}
	layers, err := f.image.Layers()
	if err != nil {
		return nil, err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return nil, remedy.Errorf("build it again",
			"it has %d layers but its config lists %d", len(layers), len(config.RootFS.DiffIDs))
	}
	if f.size > 0 {
		p.printf("%s to read", mebibytes(f.size))
	}

	t, err := newTree(dir)
	if err != nil {
		return nil, err
	}
	defer t.close()
	for i, layer := range layers {
		m := &meter{ctx: ctx, progress: p, label: fmt.Sprintf("layer %d of %d", i+1, len(layers))}
		err := unpackLayer(t, layer, config.RootFS.DiffIDs[i], m)
		switch {
		case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
			return nil, remedy.Errorf("free some space, or point XDG_CACHE_HOME at a larger disk", "%s: %w", m.label, err)
		case errors.Is(err, errTooLarge):
			return nil, remedy.Errorf("use a smaller image", "%s: %w", m.label, err)
		case err != nil:
			return nil, remedy.Errorf("try again, and if it fails again rebuild the image", "%s: %w", m.label, err)
		}
		m.report()
	}
	if len(t.dropped) > 0 {
		p.printf("device nodes and pipes left out: %d", len(t.dropped))
	}
	// What cannot be a variable would make every exec fail.
	env := slices.DeleteFunc(config.Config.Env, func(v string) bool {
		return strings.IndexByte(v, '=') < 1 || strings.ContainsRune(v, 0)
	})
	return env, t.seal(".", t.top)
}

func readConfig(f found) (*v1.ConfigFile, error) {
	raw, err := f.image.RawConfigFile()
	if err != nil {
		return nil, fmt.Errorf("read its config: %w", err)
	}
	if got := fmt.Sprintf("sha256:%x", sha256.Sum256(raw)); got != f.config.String() {
		return nil, remedy.Errorf("export it again", "its config has digest %s instead of %s", got, f.config)
	}
	config, err := v1.ParseConfigFile(bytes.NewReader(raw))
	if err != nil {
		return nil, remedy.Errorf("build it again", "parse its config: %w", err)
	}
	if have := config.Platform(); have != nil && config.Architecture != "" && !have.Satisfies(thisPlatform()) {
		return nil, remedy.Errorf("use one built for this machine",
			"it was built for %q and this machine is %s", have, thisPlatform())
	}
	// A manifest also parses as a config. Passed off as one, it would put an empty image under the manifest's digest.
	if config.RootFS.Type != "layers" {
		return nil, remedy.Errorf("build it again", "its config describes no root filesystem")
	}
	return config, nil
}

func unpackLayer(t *tree, layer v1.Layer, want v1.Hash, m *meter) error {
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	sum := sha256.New()
	m.from = io.TeeReader(stream, sum)
	if err := t.apply(m); err != nil {
		return err
	}
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); got != want.String() {
		return fmt.Errorf("it has digest %s instead of %s", got, want)
	}
	return nil
}
