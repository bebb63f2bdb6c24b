package mask

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A command can make files at will, so these bound what is read and remembered.
const (
	mostFiles    = 256
	longestFile  = 256 << 10
	mostSecrets  = 1024
	longestValue = 8 << 10
)

// Dotenv knows the secrets in the .env files of a workspace. A secret stays known after it leaves its file, since a diff or
// a copy may still show it. Dotenv is safe for concurrent use.
type Dotenv struct {
	// Skip, if set, names the files that are not to be read.
	Skip func(path string) bool

	mu      sync.Mutex
	files   map[place]stamp // each as it was when it was last read
	secrets []Secret
	set     *Set
}

type place struct{ root, name string }

type stamp struct {
	size     int64
	modified time.Time
}

// IsDotenv reports whether a file of this name holds a project's real variables, and not an example of them.
func IsDotenv(name string) bool {
	if name != ".env" && name != ".envrc" && !strings.HasPrefix(name, ".env.") && !strings.HasSuffix(name, ".env") {
		return false
	}
	return !slices.ContainsFunc(wordsOf(name), func(word string) bool {
		return slices.Contains([]string{"example", "sample", "template", "dist", "defaults", "schema"}, word)
	})
}

// Note adds those of some paths under root that are .env files. They have slashes, and need not exist.
func (d *Dotenv) Note(root string, paths ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files == nil {
		d.files = map[place]stamp{}
	}
	for _, name := range paths {
		if !IsDotenv(path.Base(name)) || strings.Contains(name, "node_modules/") || len(d.files) >= mostFiles {
			continue
		}
		if _, known := d.files[place{root, name}]; !known {
			d.files[place{root, name}] = stamp{}
		}
	}
}

// Search notes the .env files in root and in so many levels of directories below it. It looks at a bounded number of
// directories, nearest first, and passes over those of other people's code.
func (d *Dotenv) Search(root string, levels int) {
	const mostDirectories = 512
	for queue, looked := []string{"."}, 0; len(queue) > 0 && looked < mostDirectories; queue, looked = queue[1:], looked+1 {
		entries, _ := os.ReadDir(path.Join(root, queue[0])) // what cannot be listed cannot be shown by commands either
		for _, entry := range entries {
			name := path.Join(queue[0], entry.Name())
			foreign := slices.Contains([]string{".git", "node_modules", "vendor", "target", ".venv", "venv"}, entry.Name())
			if !entry.IsDir() {
				d.Note(root, name)
			} else if !foreign && strings.Count(name, "/") < levels {
				queue = append(queue, name)
			}
		}
	}
}

// Paths lists the files that have been noted.
func (d *Dotenv) Paths() (paths []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for file := range d.files {
		paths = append(paths, path.Join(file.root, file.name))
	}
	return paths
}

// Set reads the files that have changed, and returns all the secrets that have been seen.
func (d *Dotenv) Set() *Set {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed := false
	for file, read := range d.files {
		info, err := os.Stat(path.Join(file.root, file.name))
		if err != nil {
			delete(d.files, file)
			continue
		}
		// A file that was written just now may be written again within the same tick of the clock.
		now := stamp{info.Size(), info.ModTime()}
		if now == read && time.Since(now.modified).Abs() > time.Second {
			continue
		}
		d.files[file] = now
		if d.Skip != nil && d.Skip(path.Join(file.root, file.name)) {
			continue
		}
		for _, secret := range secretsIn(file.read()) {
			if len(secret.Value) <= longestValue && !slices.Contains(d.secrets, secret) {
				d.secrets = append(d.secrets, secret)
				changed = true
			}
		}
	}
	if changed {
		d.secrets = d.secrets[max(0, len(d.secrets)-mostSecrets):]
		d.set = NewSet(d.secrets)
	}
	return d.set
}

// read follows no link out of the workspace. A command could have planted one, to test guesses at a file of the host's.
func (p place) read() string {
	root, err := os.OpenRoot(p.root)
	if err != nil {
		return ""
	}
	defer root.Close()
	file, err := root.OpenFile(p.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := io.ReadAll(io.LimitReader(file, longestFile)) // what was read still counts
	return string(content)
}
