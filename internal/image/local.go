package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"

	"bulkhead/internal/remedy"
)

func localSource(ref string) (source, error) {
	abs, err := filepath.Abs(ref)
	if err != nil {
		return source{}, err
	}
	var st unix.Stat_t
	if err := unix.Stat(abs, &st); err != nil {
		return source{}, remedy.Errorf("check the path", "%w", &fs.PathError{Op: "stat", Path: abs, Err: err})
	}
	src := source{name: abs}
	src.open = func(ctx context.Context, scratch string, p *progress) (found, error) {
		return openArchive(ctx, abs, scratch, p)
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		// Blobs are named by their content, so a layout changes only through its index.
		if err := unix.Stat(filepath.Join(abs, "index.json"), &st); err != nil {
			return source{}, remedy.Errorf("name a layout directory or a saved image tar", "not an OCI layout (index.json: %w)", err)
		}
		src.open = func(context.Context, string, *progress) (found, error) { return openLayout(abs) }
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return source{}, remedy.Errorf("write the image to one with `docker save -o FILE`", "not a regular file")
	}
	// The change time is there because no program can set it back.
	src.stamp = fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano())
	return src, nil
}

func openLayout(dir string) (found, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return found{}, err
	}
	f, err := fromIndex(index)
	if errors.Is(err, fs.ErrNotExist) {
		return found{}, remedy.Errorf("export it again", "part of the image is missing (%w)", err)
	}
	return f, err
}

func openArchive(ctx context.Context, file, scratch string, p *progress) (found, error) {
	archive, err := os.Open(file)
	if err != nil {
		return found{}, err
	}
	defer archive.Close()
	isOCI, err := holdsLayout(archive)
	if err != nil {
		return found{}, remedy.Errorf("make one with `docker save -o FILE`, and leave it uncompressed",
			"not a saved image (%w)", err)
	}
	if !isOCI {
		return openDockerArchive(file)
	}

	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return found{}, err
	}
	t, err := newTree(scratch)
	if err != nil {
		return found{}, err
	}
	defer t.close()
	if err := t.apply(&meter{ctx: ctx, from: archive, progress: p, label: "archive"}); err != nil {
		return found{}, err
	}
	return openLayout(scratch)
}

// maxMetadata bounds an archive's JSON files, which are read into memory.
const maxMetadata = 16 << 20

// holdsLayout tells an OCI archive from the older Docker form. Recent versions of Docker write both in one.
func holdsLayout(archive io.Reader) (bool, error) {
	var isOCI, isDocker bool
	entries := tar.NewReader(archive)
	for {
		h, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && (isOCI || isDocker):
			return isOCI, nil
		case errors.Is(err, io.EOF):
			return false, errors.New("it has neither index.json nor manifest.json")
		case err != nil:
			return false, err
		}
		name := path.Clean(h.Name)
		if path.Ext(name) == ".json" && (h.Size > maxMetadata || h.Typeflag != tar.TypeReg) {
			return false, fmt.Errorf("%q is not a file of at most %s", name, mebibytes(maxMetadata))
		}
		isOCI = isOCI || name == "index.json"
		isDocker = isDocker || name == "manifest.json"
	}
}

func openDockerArchive(file string) (found, error) {
	opener := func() (io.ReadCloser, error) { return os.Open(file) }
	if images, err := tarball.LoadManifest(opener); err == nil && len(images) > 1 {
		return found{}, errSeveralImages
	}
	img, err := tarball.Image(opener, nil)
	if err != nil {
		return found{}, remedy.Errorf("save the image again", "read the archive: %w", err)
	}
	// This form has no manifest digest, and making one up would mean compressing every layer.
	id, err := img.ConfigName()
	return found{image: img, digest: id, config: id}, err
}
