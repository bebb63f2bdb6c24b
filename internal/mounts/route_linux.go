package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const onlyDirectory = unix.O_DIRECTORY

// IDOf returns the identity in st.
func IDOf(st *unix.Stat_t) FileID { return FileID{Dev: st.Dev, Ino: st.Ino} }

// OpenExact opens a handle on path, refusing to pass through any link.
func OpenExact(path string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// hasNoLinks reports whether an absolute path is free of links as far as it exists. It costs one open.
func hasNoLinks(path string) bool {
	if !filepath.IsAbs(path) {
		return false
	}
	fd, err := OpenExact(path)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil || errors.Is(err, unix.ENOENT)
}

// follow resolves an absolute path. Most paths hold no link and cost one open.
func follow(path string) (route, error) {
	var r route
	for hops := 0; ; hops++ {
		fd, err := OpenExact(path)
		if err == nil {
			defer unix.Close(fd)
			var st unix.Stat_t
			err = unix.Fstat(fd, &st)
			r.end, r.dir, r.id = filepath.Clean(path), st.Mode&unix.S_IFMT == unix.S_IFDIR, IDOf(&st)
			return r, err
		}
		if !errors.Is(err, unix.ELOOP) || hops == 40 {
			return route{}, err
		}
		link, rest := firstLink(path)
		if link.Target == "" {
			return route{}, err
		}
		r.links, r.rests = append(r.links, link), append(r.rests, rest)
		// Not cleaned: a ".." must apply after the links before it are resolved.
		if path = link.Source + rest; !filepath.IsAbs(path) {
			path = filepath.Dir(link.Target) + "/" + path
		}
	}
}

// firstLink finds the first link in path, and returns the rest of the path after it.
func firstLink(path string) (link Mount, rest string) {
	for end := 1; end <= len(path); end++ {
		if end == len(path) || path[end] == '/' {
			if text, err := os.Readlink(path[:end]); err == nil {
				return Mount{Kind: Link, Source: text, Target: filepath.Clean(path[:end])}, strings.TrimSuffix(path[end:], "/")
			}
		}
	}
	return Mount{}, ""
}

// outOfReach reports whether path is another user's, and we can do nothing with it.
func outOfReach(path string) bool {
	var st unix.Stat_t
	return unix.Access(path, unix.R_OK) != nil && unix.Access(path, unix.W_OK) != nil && unix.Access(path, unix.X_OK) != nil &&
		unix.Stat(path, &st) == nil && int(st.Uid) != os.Geteuid()
}
