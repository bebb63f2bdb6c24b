package hook

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"bulkhead/policy"
)

// This file finds the paths that a call would reach.

// access is one path that a call names, as the model spelt it.
type access struct {
	kind kind // reads, searches or writes
	path string
	// pattern is what a search looks for. Empty means everything.
	pattern string
}

// pathKeys are the arguments that hold paths, in any client.
var pathKeys = strings.Fields(`path paths file_path filePath filePaths files dir_path dirPath notebook_path scriptPath
	target_file target_directory`)

// globKeys are the arguments that narrow a listing or a search. They can lead out of its directory too.
var globKeys = []string{"glob", "glob_pattern", "include", "include_pattern", "includePattern"}

func accessesOf(c call, k kind) (accesses []access, err error) {
	paths := stringsAt(c.Input, pathKeys...)
	var pattern string
	switch k {
	case patches:
		paths, k = patchedFiles(c.Input), writes
	case delegates:
		paths, k = mentionedFiles(c), reads
	case lists:
		paths, err = globRoots(paths, stringsAt(c.Input, append([]string{"pattern", "query"}, globKeys...)...))
		k = reads
	case searches:
		paths, err = globRoots(paths, stringsAt(c.Input, globKeys...))
		pattern = strings.Join(stringsAt(c.Input, "pattern", "query"), "|")
	}
	if k == writes && len(paths) == 0 {
		return nil, fmt.Errorf("it is not clear which file %s would write", c.Tool)
	}
	if k == unknown {
		k = writes
	}
	for _, path := range paths {
		accesses = append(accesses, access{kind: k, path: path, pattern: pattern})
	}
	return accesses, err
}

// stringsAt returns the strings that are under these keys, at any depth, alone or in a list.
func stringsAt(value any, keys ...string) (found []string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			found = append(found, stringsAt(item, keys...)...)
		}
	case object:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			items, isList := value[key].([]any)
			if !isList {
				items = []any{value[key]}
			}
			for _, item := range items {
				if text, isText := item.(string); isText && slices.Contains(keys, key) {
					found = append(found, text)
				}
				found = append(found, stringsAt(item, keys...)...)
			}
		}
	}
	return found
}

// patchedFiles reads the headers of the patch format that Codex brought in. Its readers forgive space around a header.
func patchedFiles(input any) (paths []string) {
	texts := stringsAt(input, "command", "input", "patch", "patchText")
	if text, isText := input.(string); isText {
		texts = []string{text}
	}
	for line := range strings.Lines(strings.Join(texts, "\n")) {
		for _, header := range []string{"*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"} {
			if path, found := strings.CutPrefix(strings.TrimSpace(line), header); found {
				paths = append(paths, strings.TrimSpace(path))
			}
		}
	}
	return paths
}

// mention is opencode's pattern, less its look at what comes before the @.
var mention = sync.OnceValue(func() *regexp.Regexp {
	const name = "[^\\s\\p{Z}\\v\\x{feff}`,.]" // JavaScript has more kinds of space than Go
	return regexp.MustCompile(`^\.?` + name + `*(?:\.` + name + `+)*`)
})

// mentionedFiles returns the files that a prompt mentions. opencode reads them with no call of a tool, and so with no hook.
// A mention of what does not exist is just text.
func mentionedFiles(c call) (paths []string) {
	prompt := strings.Join(stringsAt(c.Input, "prompt"), "\n")
	for _, after, found := strings.Cut(prompt, "@"); found; _, after, found = strings.Cut(after, "@") {
		name := mention().FindString(after)
		path := filepath.Join(cmp.Or(c.Worktree, c.Dir), name)
		if rest, isInHome := strings.CutPrefix(name, "~/"); isInHome {
			home, _ := os.UserHomeDir() // without one, opencode finds nothing either
			path = filepath.Join(home, rest)
		} else if filepath.IsAbs(name) {
			path = filepath.Clean(name)
		}
		if _, err := os.Stat(path); err == nil && name != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// globRoots returns the directories that a tool would look in: those named, and the fixed start of each pattern.
func globRoots(dirs, patterns []string) ([]string, error) {
	if len(dirs) == 0 {
		dirs = []string{"."}
	}
	roots := slices.Clone(dirs)
	for _, pattern := range patterns {
		fixed := pattern
		if i := strings.IndexAny(pattern, `*?[{(\`); i >= 0 {
			fixed = pattern[:strings.LastIndexByte(pattern[:i], '/')+1]
		}
		for _, out := range []string{"..", "{/", ",/", "{~", ",~"} {
			if strings.Contains(pattern[len(fixed):], out) {
				return nil, fmt.Errorf("it is not clear where the pattern %s leads; name the directory apart from it", pattern)
			}
		}
		if filepath.IsAbs(fixed) || strings.HasPrefix(fixed, "~") {
			roots = append(roots, fixed)
			continue
		}
		if fixed == "" {
			continue
		}
		for _, dir := range dirs {
			roots = append(roots, cmp.Or(dir, ".")+"/"+fixed)
		}
	}
	return roots, nil
}

// readings returns each absolute path that a client may take a name for. Some trim it, and some take it for a mention, a
// URL or a path from the home directory. Some drop a ".." with the name before it, and some leave that to the kernel.
func readings(name, dir, home string) (paths []string) {
	names := []string{name}
	for _, step := range []func(string) string{
		strings.TrimSpace,
		func(name string) string { return strings.ReplaceAll(name, "\x00", "") },
		func(name string) string { return strings.TrimPrefix(name, "@") },
		func(name string) string {
			return strings.TrimPrefix(strings.TrimPrefix(name, "file://localhost"), "file://")
		},
		func(name string) string {
			decoded, _ := url.PathUnescape(name)
			return cmp.Or(decoded, name)
		},
		func(name string) string {
			if name == "~" || strings.HasPrefix(name, "~/") {
				return home + name[1:]
			}
			return name
		},
	} {
		for _, earlier := range names {
			if next := step(earlier); !slices.Contains(names, next) {
				names = append(names, next)
			}
		}
	}
	for _, name := range slices.Backward(names) { // the likeliest first, since its refusal is the one to tell
		if !filepath.IsAbs(name) {
			name = dir + "/" + name
		}
		paths = append(paths, filepath.Clean(name))
		if strings.Contains(name, "..") {
			paths = append(paths, name)
		}
	}
	return slices.Compact(paths)
}

// follow returns where an absolute path leads. Unlike mounts.RealPath it follows a link whose target does not exist,
// since a write would create that target.
func follow(path string) (string, error) {
	const mostLinks = 40
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		if policy.Beneath(next, "/proc") { // its links lead elsewhere for the client than for us
			return next, nil
		}
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if links++; links > mostLinks {
			return "", errors.New("it leads through too many links")
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at, nil
}
