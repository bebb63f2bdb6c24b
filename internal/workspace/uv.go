package workspace

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

const uvArchives = "archive-v0"

// addUvCache shares uv's unpacked wheels with a project that has a lock file. uv copies no directory through a link, so each
// file needs a link of its own, and the whole cache is too large for that.
func (s *Setup) addUvCache() {
	markers := s.markers(cache{When: []string{"uv.lock"}})
	if len(markers) == 0 {
		return
	}
	dir := cmp.Or(os.Getenv("UV_CACHE_DIR"), s.host().inHome(".cache/uv"))
	m := mirror{name: filepath.Join(".cache/uv", uvArchives), spelled: filepath.Join(dir, uvArchives), markers: markers}
	if m.source = s.share(m.spelled); m.source == "" {
		return
	}
	m.only = func() []string { return lockedWheels(markers[0], dir, m.source) }
	s.home.mirrors = append(s.home.mirrors, m)
}

// lockedWheels returns the files, named from archives, of the packages that a lock file lists.
func lockedWheels(lockfile, cacheDir, archives string) (names []string) {
	wheels := append(globIn(cacheDir, "wheels-v*/pypi"), globIn(cacheDir, "wheels-v*/index/*")...)
	for _, entry := range strings.Split(readUpTo(lockfile, 32<<20), "[[package]]")[1:] {
		name, version := quotedAfter(entry, "name = "), quotedAfter(entry, "version = ")
		if !filepath.IsLocal(name) || strings.Contains(version, "/") {
			continue
		}
		for _, index := range wheels {
			for _, pointer := range globIn(filepath.Join(index, name), mounts.Quote(version)+"-*") {
				names = append(names, filesBeneath(mounts.RealPath(pointer), archives)...)
			}
		}
	}
	return names
}

// quotedAfter returns the string that follows a key at the start of a line.
func quotedAfter(text, key string) string {
	_, rest, _ := strings.Cut(text, "\n"+key+`"`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}

// filesBeneath lists the files of dir by their names from top. A dir that lies elsewhere has none.
func filesBeneath(dir, top string) (names []string) {
	if !policy.Beneath(dir, top) {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(path, top+"/"))
		}
		return nil
	})
	return names
}
