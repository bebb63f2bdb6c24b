package operator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/channel"
	"bulkhead/internal/config"
	"bulkhead/policy"
)

// Server is a server that has answered.
type Server struct {
	Address channel.Address `json:"-"`
	Status
}

// statusPatience keeps a server that is suspended, with its client, from holding up the rest.
const statusPatience = 3 * time.Second

// Servers returns the user's servers, oldest first, and what went wrong with those that did not answer.
func Servers(ctx context.Context, dirs config.Dirs) (servers []Server, failures []error) {
	ctx, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, address := range channel.Find(dirs) {
		asking.Go(func() {
			status, err := GetStatus.Send(ctx, address, struct{}{})
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				servers = append(servers, Server{address, status})
			case errors.Is(err, context.DeadlineExceeded):
				failures = append(failures, fmt.Errorf("the server at %s does not answer; if its client is suspended, resume it", address))
			case !errors.Is(err, channel.ErrGone):
				failures = append(failures, err)
			}
		})
	}
	asking.Wait()
	slices.SortFunc(servers, func(a, b Server) int { return a.Started.Compare(b.Started) })
	return servers, failures
}

// InProject returns the servers that a person means who is in dir, a real path: those of the innermost workspace that
// holds it, or else those that were started elsewhere in its repository.
func InProject(servers []Server, dir string) []Server {
	innermost := ""
	for _, server := range servers {
		if policy.Beneath(dir, server.Workspace) && len(server.Workspace) > len(innermost) {
			innermost = server.Workspace
		}
	}
	repository := repositoryOf(dir)
	return slices.DeleteFunc(slices.Clone(servers), func(server Server) bool {
		if innermost != "" {
			return server.Workspace != innermost
		}
		return repository == "" || server.Workspace == "" || repositoryOf(server.Workspace) != repository
	})
}

// repositoryOf returns the top of the work tree that holds dir, or "".
func repositoryOf(dir string) string {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}
