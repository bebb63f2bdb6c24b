package workspace

import (
	"encoding/base64"
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"bulkhead/internal/atomicfile"
)

const npmContent = ".npm/_cacache/content-v2"

// privateHome is the home directory that commands get. It lasts per workspace, so that build caches stay warm.
// Each map goes from a path inside it.
type privateHome struct {
	dir       string
	workspace string
	online    bool              // commands may download
	files     map[string]string // to their contents
	links     map[string]string // to a path on the host, as do the next two
	packages  map[string]string
	settings  map[string]string
	npmCache  string
}

// furnish brings the home up to date. Commands own it, so every step goes through os.Root, and a step that they have
// made impossible is passed over: that costs them a convenience and nothing more.
func (h privateHome) furnish() error {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(h.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, text := range h.files {
		put(root, name, text)
	}
	for name, source := range h.settings {
		theirs, err := os.Stat(source)
		if err != nil {
			continue
		}
		if ours, err := root.Lstat(name); err != nil || theirs.ModTime().After(ours.ModTime()) {
			if text := readSmall(source); !looksSecret(text) {
				put(root, name, text)
			}
		}
	}
	for name, source := range h.links {
		link(root, name, source)
	}
	for name, source := range h.packages {
		if h.online {
			mirror(root, name, source)
		} else {
			link(root, name, source)
		}
	}
	h.linkNpmPackages(root)
	return nil
}

func holds(root *os.Root, name, text string) bool {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	found := make([]byte, len(text)+1)
	n, _ := f.ReadAt(found, 0)
	return string(found[:n]) == text
}

// put replaces a file by rename, since other sandboxes may be reading it.
func put(root *os.Root, name, text string) {
	if holds(root, name, text) || root.MkdirAll(filepath.Dir(name), 0o700) != nil {
		return
	}
	_ = atomicfile.WriteIn(root, name, []byte(text), 0o600) // see furnish
}

func link(root *os.Root, name, source string) {
	if _, err := os.Stat(source); err != nil {
		return
	}
	if _, err := root.Lstat(name); err != nil && root.MkdirAll(filepath.Dir(name), 0o700) == nil {
		_ = root.Symlink(source, name)
	}
}

// mirror replaces a link to a read-only cache with directories of links, to which new downloads can be added.
func mirror(root *os.Root, name, source string) {
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		return
	}
	_ = root.Remove(name)
	_ = filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		inside := filepath.Join(name, strings.TrimPrefix(path, source))
		if err != nil {
			return err
		} else if entry.IsDir() {
			return root.MkdirAll(inside, 0o700)
		}
		return root.Symlink(path, inside)
	})
}

// linkNpmPackages links the tarballs that the lock file names. npm writes to its cache even offline, so the host's
// cannot be used as it is, and it is too large to mirror.
func (h privateHome) linkNpmPackages(root *os.Root) {
	lockfile := filepath.Join(h.workspace, "package-lock.json")
	info, err := os.Lstat(lockfile)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	// npm renames each download out of its tmp directory, so that directory's time tells when the cache grew.
	stamp := info.ModTime().String()
	if downloads, err := os.Stat(filepath.Join(filepath.Dir(h.npmCache), "tmp")); err == nil {
		stamp += downloads.ModTime().String()
	}
	const stampFile = ".npm/linked"
	if holds(root, stampFile, stamp) {
		return
	}
	for after := range strings.SplitSeq(readUpTo(lockfile, 32<<20), `"sha512-`) {
		encoded, _, _ := strings.Cut(after, `"`)
		if sum, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(sum) == 64 {
			name := filepath.Join("sha512", hex.EncodeToString(sum[:1]), hex.EncodeToString(sum[1:2]), hex.EncodeToString(sum[2:]))
			link(root, filepath.Join(npmContent, name), filepath.Join(h.npmCache, name))
		}
	}
	put(root, stampFile, stamp)
}

// looksSecret errs towards yes: a setting that is held back is an inconvenience, and a credential let in is a leak.
func looksSecret(text string) bool {
	text = strings.ToLower(text)
	if slices.ContainsFunc([]string{"token", "passw", "passphrase", "auth", "secret", "credential", "key", "header"},
		func(word string) bool { return strings.Contains(text, word) }) {
		return true
	}
	return slices.ContainsFunc(strings.Split(text, "://")[1:], func(rest string) bool {
		authority, _, _ := strings.Cut(rest, "\n")
		authority, _, _ = strings.Cut(authority, "/")
		return strings.Contains(authority, "@")
	})
}
