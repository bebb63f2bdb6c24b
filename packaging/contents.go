package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/cli"
)

// furnish writes all of a release but the binary to dir.
func (r release) furnish(dir string, env []string) error {
	root := cli.Root()
	var bash, zsh, fish, page bytes.Buffer
	packed := gzip.NewWriter(&page)
	manual(packed, root, r.version, r.date)
	notices, err := licences(env)
	own, unread := os.ReadFile("LICENSE")
	err = errors.Join(err, unread, packed.Close(), root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true))
	for name, data := range map[string][]byte{"LICENSE": own, "THIRD-PARTY-LICENSES": notices, "man/bulkhead.1.gz": page.Bytes(),
		"completions/bulkhead.bash": bash.Bytes(), "completions/_bulkhead": zsh.Bytes(), "completions/bulkhead.fish": fish.Bytes()} {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}
	for _, folder := range []string{"docs", "deploy"} {
		err = errors.Join(err, os.CopyFS(filepath.Join(dir, folder), os.DirFS(folder)))
	}
	if err != nil {
		return err
	}
	// Neither the builder's umask nor the clock shows in a release.
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		return errors.Join(os.Chmod(path, mode), os.Chtimes(path, r.date, r.date))
	})
}

// licences gathers the terms of all that is linked or embedded, which must go wherever the binary does.
// go.mod replaces modules only with this project's own code.
func licences(env []string) ([]byte, error) {
	listed, err := output(env, "go", "list", "-deps", "-f",
		"{{if .Standard}}Go\t{{.Root}}{{else if not (or .Module.Main .Module.Replace)}}{{.Module.Path}} {{.Module.Version}}\t{{.Module.Dir}}{{end}}", "./cmd/bulkhead")
	if err != nil {
		return nil, err
	}
	var all bytes.Buffer
	lines := strings.Split(listed+"\nxterm.js\tinternal/viewer/static/xterm", "\n")
	for _, line := range slices.Compact(slices.Sorted(slices.Values(lines))) {
		name, dir, _ := strings.Cut(line, "\t")
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		before := all.Len()
		for _, entry := range entries {
			if upper := strings.ToUpper(entry.Name()); !entry.IsDir() && slices.ContainsFunc([]string{"LICEN", "COPYING", "NOTICE"},
				func(start string) bool { return strings.HasPrefix(upper, start) }) {
				text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
				if err != nil {
					return nil, err
				}
				fmt.Fprintf(&all, "==== %s: %s ====\n\n%s\n", name, entry.Name(), text)
			}
		}
		if all.Len() == before && name != "Go" { // distributions move Go's own
			return nil, fmt.Errorf("%s has no licence file in %s, so it cannot be shipped", name, dir)
		}
	}
	return all.Bytes(), nil
}
