package hook

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/channel"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/grants"
	"bulkhead/internal/operator"
)

// This file holds what the hook asks a running server.

var listDotenv = channel.Request[string, []string]{Name: "dotenv"}

// Handler has a server name its workspace's .env files to a hook. Its watcher knows them, where a hook must walk the tree.
func Handler(e *engine.Engine) channel.Handler {
	return listDotenv.Handler(func(_ context.Context, workspace string) ([]string, error) {
		if workspace == e.Workspace() {
			if paths, ok := e.Changes.DotenvFiles(); ok {
				return paths, nil
			}
		}
		return nil, errors.New("the server does not follow that workspace's .env files")
	})
}

// dotenvFiles returns the answer of the first server that knows the workspace's .env files.
func dotenvFiles(dirs config.Dirs, workspace string) (paths []string, ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond) // a walk is quicker than a suspended server
	defer cancel()
	addresses := channel.Find(dirs)
	type answer struct {
		paths []string
		err   error
	}
	answers := make(chan answer, len(addresses))
	for _, address := range addresses {
		go func() {
			paths, err := listDotenv.Send(ctx, address, workspace)
			answers <- answer{paths, err}
		}()
	}
	for range addresses {
		if a := <-answers; a.err == nil {
			return a.paths, true
		}
	}
	return nil, false
}

// liveGrants returns the paths that a person has granted with `bulkhead allow` to this client's server. That is one in
// the same workspace, whose parent this process descends from.
func liveGrants(dirs config.Dirs, workspace string) (live []grants.Grant) {
	var ancestors []int
	for pid := os.Getppid(); pid > 1; pid = parentOf(pid) {
		ancestors = append(ancestors, pid)
	}
	servers, _ := operator.Servers(context.Background(), dirs) // one that does not answer grants nothing
	for _, server := range servers {
		if server.Workspace != workspace || !slices.Contains(ancestors, parentOf(server.PID)) {
			continue
		}
		for _, granted := range server.Grants {
			if granted.IsPath() {
				live = append(live, granted.Grant)
			}
		}
	}
	return live
}

// parentOf returns 0 if it cannot tell.
func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	number, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(number)
	return parent
}
