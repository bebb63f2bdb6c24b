package image

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/remedy"
)

// cache is a directory laid out as:
//
//	v1/images/sha256-HEX/rootfs      the root filesystem
//	v1/images/sha256-HEX/image.json  its record
//	v1/refs/HASH                     the record of what a reference or path last meant
//	v1/work/NAME                     a pull under way, locked by its process
type cache struct{ dir string }

const cacheVersion = 1

type record struct {
	Version int      `json:"version"`
	Digest  string   `json:"digest"`
	Env     []string `json:"env,omitempty"`
	Stamp   string   `json:"stamp,omitempty"`
}

var errNotCached = errors.New("not cached")

func openCache(dir string) (cache, error) {
	if !filepath.IsAbs(dir) {
		return cache{}, remedy.Errorf("check XDG_CACHE_HOME", "the cache directory %q is not an absolute path", dir)
	}
	c := cache{filepath.Join(dir, fmt.Sprint("v", cacheVersion))}
	for _, sub := range []string{"images", "refs", "work"} {
		// Private, because images hold world-writable directories and may have needed credentials.
		if err := os.MkdirAll(filepath.Join(c.dir, sub), 0o700); err != nil {
			return cache{}, remedy.Errorf("point XDG_CACHE_HOME at a writable directory", "create the cache: %w", err)
		}
	}
	return c, nil
}

func (c cache) imageDir(digest v1.Hash) string {
	return filepath.Join(c.dir, "images", digest.Algorithm+"-"+digest.Hex)
}

func (c cache) refFile(src source) string {
	return filepath.Join(c.dir, "refs", fmt.Sprintf("%x", sha256.Sum256([]byte(src.name))))
}

// lookup returns the image that src meant when it was last fetched.
func (c cache) lookup(src source) (Image, error) {
	rec, err := readRecord(c.refFile(src))
	if err != nil {
		return Image{}, err
	}
	digest, err := v1.NewHash(rec.Digest)
	if err != nil || rec.Stamp != src.stamp {
		return Image{}, errNotCached
	}
	return c.image(digest)
}

func (c cache) image(digest v1.Hash) (Image, error) {
	dir := c.imageDir(digest)
	rec, err := readRecord(filepath.Join(dir, "image.json"))
	if err != nil {
		return Image{}, err
	}
	root := filepath.Join(dir, "rootfs")
	if _, err := os.Lstat(root); err != nil {
		return Image{}, remedy.Errorf("delete "+dir, "the cached copy is damaged: %w", err)
	}
	return Image{Root: root, Digest: digest.String(), Env: rec.Env}, nil
}

// commit moves the image unpacked in w into the cache. If another process got there first, its copy is kept.
func (c cache) commit(w *workDir, digest v1.Hash, env []string) (Image, error) {
	if err := writeRecord(w.path("image", "image.json"), record{Digest: digest.String(), Env: env}); err != nil {
		return Image{}, err
	}
	// Without this a power cut could leave a committed image of empty files.
	if err := unix.Syncfs(int(w.lock.Fd())); err != nil {
		return Image{}, fmt.Errorf("flush the cache in %s: %w", c.dir, err)
	}
	if err := os.Rename(w.path("image"), c.imageDir(digest)); err != nil && !errors.Is(err, fs.ErrExist) {
		return Image{}, err
	}
	img, err := c.image(digest)
	if errors.Is(err, errNotCached) {
		return Image{}, remedy.Errorf("delete "+c.imageDir(digest), "the cached copy is damaged")
	}
	return img, err
}

func (c cache) remember(src source, digest string) error {
	return writeRecord(c.refFile(src), record{Digest: digest, Stamp: src.stamp})
}

func readRecord(file string) (record, error) {
	var rec record
	data, err := os.ReadFile(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return rec, errNotCached
	case err != nil:
		return rec, err
	case json.Unmarshal(data, &rec) != nil:
		return rec, errNotCached
	case rec.Version > cacheVersion:
		return rec, remedy.Errorf("upgrade Bulkhead or delete the image cache",
			"%s has version %d and this build reads version %d", file, rec.Version, cacheVersion)
	}
	return rec, nil
}

func writeRecord(file string, rec record) error {
	rec.Version = cacheVersion
	data, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	return atomicfile.Write(file, data, 0o600)
}
