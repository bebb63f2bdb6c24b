package mcpexec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/audit"
	"bulkhead/internal/logging"
	"bulkhead/policy"
)

// savedShell is the shell's state on disk, from which the next server goes on.
type savedShell struct {
	Version     int               `json:"version"`
	Cwd         string            `json:"cwd"`
	Env         map[string]string `json:"env"`
	HistoryFrom time.Time         `json:"history_from,omitzero"`
}

const savedShellVersion = 1

// savedShellFile is named by the policy, workspace included. What a sandbox exported must never reach a wider one.
func (s *server) savedShellFile(p policy.Policy) string {
	p.Undo, p.Limits.DefaultTotals = false, false // neither bears on what a command can reach
	return filepath.Join(s.engine.Config().Records, "sessions", strings.TrimPrefix(p.Digest(), "sha256:")+".json")
}

// withVariablesRequired returns the policy that the same variables gave in the first release, whose saved shells are
// named by it.
func withVariablesRequired(p policy.Policy, limits resourceLimits) policy.Policy {
	p = p.Clone()
	if variable("MAX_MEMORY") != "" && limits.MaxMemoryUsage != 0 {
		p.Need(policy.Memory)
	}
	if variable("MAX_PROCESSES") != "" && limits.MaxProcesses != 0 {
		p.Limits.Pids = limits.MaxProcesses
		p.Need(policy.Pids)
	}
	return p
}

// currentDir is where the next command starts.
func (s *server) currentDir() string {
	return cmp.Or(s.engine.Shell().Over(nil).Dir, s.engine.Policy().Dir())
}

// resume takes up where the last server with this policy left off, if the settings ask for that.
func (s *server) resume() {
	s.historyFrom = s.began
	if !s.startup.Context.Persistence || s.engine.Err() != nil {
		return
	}
	saved, err := s.loadShell()
	if err != nil {
		log(logging.Warning, "context-manager", "the last session could not be resumed", "error", err)
	}
	s.historyFrom = saved.HistoryFrom
	s.engine.Shell().Export(saved.Env)
	_, gone := os.Stat(saved.Cwd) // as one in the last sandbox's /tmp is
	if gone == nil && s.startup.Context.PreserveDirectory {
		s.engine.Shell().Chdir(saved.Cwd)
	}
}

// loadShell returns the zero value if nothing was saved.
func (s *server) loadShell() (savedShell, error) {
	current := s.engine.Config().Policy
	for _, p := range []policy.Policy{current, withVariablesRequired(current, s.startup.Security.ResourceLimits)} {
		path := s.savedShellFile(p)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return savedShell{}, err
		}
		var saved savedShell
		if json.Unmarshal(data, &saved) != nil || saved.Version != savedShellVersion {
			return savedShell{}, fmt.Errorf("%s is damaged, or from a later Bulkhead", path)
		}
		return saved, nil
	}
	return savedShell{}, nil
}

// persist keeps the shell's state for the next server, apart from variables that look secret.
func (s *server) persist() {
	s.mu.Lock() // so that an older state is never written over a newer
	defer s.mu.Unlock()
	if !s.settings().Context.Persistence {
		return
	}
	state := s.engine.Shell().Over(nil)
	saved := savedShell{Version: savedShellVersion, Cwd: state.Dir, Env: state.Env, HistoryFrom: s.historyFrom}
	maps.DeleteFunc(saved.Env, func(name, value string) bool { return len(audit.SecretsOf([]string{name + "=" + value})) > 0 })
	if err := saved.write(s.savedShellFile(s.engine.Config().Policy)); err != nil {
		log(logging.Warning, "context-manager", "the session could not be saved", "error", err)
	}
}

func (saved savedShell) write(path string) error {
	data, _ := json.Marshal(saved) // plain data
	if old, _ := os.ReadFile(path); slices.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}
