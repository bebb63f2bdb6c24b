package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/changes"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// strays finds what commands have put in the private home in the belief that it is the user's, as `mv data ../backup` does
// in a project just below the home. Tools keep their own files under names that start with a dot.
type strays struct {
	mu sync.Mutex
	// dirs are the private home and the directories in it that lead to the workspace or stand for another work tree, on the host.
	dirs  []string
	known map[string]bool
	// listed holds each directory's time when it was last listed, which spares most commands the listing.
	listed map[string]time.Time
}

func watchForStrays(p policy.Policy) *strays {
	s := &strays{known: map[string]bool{}, listed: map[string]time.Time{}}
	if p.Home.Dir != "" {
		s.dirs = []string{p.Home.Dir}
	}
	for dir := filepath.Dir(p.Workspace); dir != p.Home.At && policy.Beneath(dir, p.Home.At); dir = filepath.Dir(dir) {
		if dir != p.Home.Sealed {
			s.dirs = append(s.dirs, filepath.Join(p.Home.Dir, strings.TrimPrefix(dir, p.Home.At)))
		}
	}
	for path := range p.StandIns {
		if filepath.Base(path) == ".git" && policy.Beneath(path, p.Home.At) { // another work tree, which is empty here
			s.dirs = append(s.dirs, filepath.Join(p.Home.Dir, strings.TrimPrefix(filepath.Dir(path), p.Home.At)))
		}
	}
	s.notice()
	return s
}

// notice tells of those that are new since the last call, or returns "".
func (s *strays) notice() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fresh []string
	for _, dir := range s.dirs {
		if !s.mayHaveChanged(dir) {
			continue
		}
		for _, name := range namesIn(s.dirs[0], dir) {
			if path := filepath.Join(dir, name); !s.known[path] && !strings.HasPrefix(name, ".") && name != "go" {
				s.known[path] = true
				if !mounts.LeadsToPoint(s.dirs[0], path) { // which another sandbox may have made meanwhile
					fresh = append(fresh, "~"+strings.TrimPrefix(path, s.dirs[0]))
				}
			}
		}
	}
	if len(fresh) == 0 {
		return ""
	}
	slices.Sort(fresh)
	return fmt.Sprintf("made in the sandbox's private home, and not in yours: %s; on the host, that home is %s", changes.Listed(fresh), s.dirs[0])
}

func (s *strays) mayHaveChanged(dir string) bool {
	const clockTick = 20 * time.Millisecond // within which a further change could leave the time as it is
	info, err := os.Lstat(dir)
	if err != nil || info.ModTime().Equal(s.listed[dir]) {
		return false
	}
	if time.Since(info.ModTime()) > clockTick {
		s.listed[dir] = info.ModTime()
	}
	return true
}

// namesIn lists the start of a directory in the home. It follows no link out of the home, which commands could plant.
func namesIn(home, dir string) []string {
	const most = 256
	file, err := os.OpenInRoot(home, "."+strings.TrimPrefix(dir, home)+"/.") // the dot refuses a pipe, which would block
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(most)
	return names
}
