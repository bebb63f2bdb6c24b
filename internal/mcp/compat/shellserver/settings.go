package shellserver

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/executor"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

const (
	modeVariable    = "MCP_SHELL_SECURITY_MODE"
	networkVariable = "MCP_SHELL_ENABLE_NETWORK"
	keyVariable     = "MCP_SHELL_LLM_API_KEY"

	restrictive = "restrictive"
)

// secrets are the set's own, which no command gets, not even on the host.
func secrets() []string { return []string{keyVariable, "EXECUTOR_TOKEN", "BACKOFFICE_TOKEN"} }

// settings are what the original's variables say, besides what goes into the policy.
type settings struct {
	mode       string
	roots      []string // real paths; empty for the workspace alone
	firstDir   string   // empty for the workspace
	mostTime   time.Duration
	disabled   []string
	elicit     bool
	classify   bool
	streaming  bool
	remote     *executor.Client // nil to run commands here
	backoffice string           // its address, if it is on
	token      string
	bwrapPath  string // empty unless the user named one
}

// Profile implements mcp.ProfileSelector. A user who has turned the network off keeps the sandbox, since the host cannot do that.
func (*Set) Profile() (profile, setting string) {
	var env compat.Settings
	switch mode := env.Text(modeVariable); {
	case mode == restrictive:
		return "restrictive-v1", modeVariable + "=" + mode
	case (mode == "permissive" || mode == "moderate") && env.Bool(networkVariable, true):
		return "host", modeVariable + "=" + mode
	}
	return "", ""
}

// Configure implements mcp.Set.
func (t *Set) Configure(c *engine.Config) (err error) {
	env := new(compat.Settings)
	if t.mode = env.Choice(modeVariable, "permissive", "moderate", "enhanced", "enhanced-fast", restrictive, "custom"); env.Err != nil {
		return fmt.Errorf("SECURITY_CONFIGURATION_INVALID: %w", env.Err)
	}
	t.mostTime = time.Duration(env.Int("MCP_SHELL_MAX_EXECUTION_TIME", 300, 1, 1<<30)) * time.Second
	t.disabled, t.elicit = env.List("MCP_DISABLED_TOOLS"), env.Bool("MCP_SHELL_ELICITATION", true)
	t.classify, t.streaming = env.Bool("MCP_SHELL_BASIC_SAFE_CLASSIFICATION", true), env.Bool("MCP_SHELL_ENABLE_STREAMING", true)
	if env.Bool("BACKOFFICE_ENABLED", false) {
		t.backoffice, t.token = fmt.Sprint("127.0.0.1:", env.Int("BACKOFFICE_PORT", 3030, 0, 65535)), env.Text("BACKOFFICE_TOKEN")
	}
	if env.Choice("EXECUTION_BACKEND", "local", "remote") == "remote" {
		if t.remote, err = executor.FromEnv(os.Getenv); err != nil {
			return err
		}
	}
	j := &c.Settings.Jobs
	j.MaxRunning, j.OutputPerJob.Bytes = cmp.Or(j.MaxRunning, mostProcesses+mostTerminals), cmp.Or(j.OutputPerJob.Bytes, mostOutput)
	t.configureLimits(env, &c.Policy)
	t.configureBwrap(env, c)
	return errors.Join(t.configureRoots(env, c), t.configureEvaluator(env, c), env.Err)
}

func (t *Set) configureLimits(env *compat.Settings, p *policy.Policy) {
	const memoryVariable = "MCP_SHELL_MAX_MEMORY_MB"
	memory := policy.Size(env.Int(memoryVariable, 1024, 1, 1<<30)) << 20
	if env.Has(memoryVariable) {
		p.Limits.Memory = min(memory, cmp.Or(p.Limits.Memory, memory))
		p.Need(policy.Memory)
	} else if !p.Unconfined { // on the host its cgroup would take detached jobs down with the server
		p.Limits.Memory = cmp.Or(p.Limits.Memory, memory)
	}
	switch on := env.Bool(networkVariable, false); {
	case on && t.mode != restrictive && !p.Net.Bridged(): // a list of hosts says more exactly what the operator wants
		p.Net.Open = true
	case !on && env.Has(networkVariable):
		p.Net = policy.Net{}
		if p.Need(policy.Network); !p.Unconfined && (t.mode == "permissive" || t.mode == "moderate") {
			slog.Warn(networkVariable + " is false, which takes a sandbox, so the mode " + t.mode + " does not select the host")
		}
	}
}

// bwrap is the bubblewrap backend, which only the main package may import.
type bwrap interface {
	WithProgram(path string) backends.Backend
	Version(policy.Policy) string
}

// configureBwrap puts bubblewrap first where the original would use it. Named in restrictive mode, it is the only choice.
func (t *Set) configureBwrap(env *compat.Settings, c *engine.Config) {
	path := env.Text("MCP_SHELL_BWRAP_PATH")
	i := slices.IndexFunc(c.Backends, func(b backends.Backend) bool { _, ok := b.(bwrap); return ok })
	if i < 0 || (path == "" && t.mode != restrictive) {
		return
	}
	first := c.Backends[i]
	if path != "" {
		t.bwrapPath = c.Dirs.Path(path, "/")
		first = first.(bwrap).WithProgram(t.bwrapPath)
		if t.mode == restrictive {
			c.Policy.Backend = cmp.Or(c.Policy.Backend, first.Name())
		}
	}
	c.Backends = slices.Concat([]backends.Backend{first}, c.Backends[:i], c.Backends[i+1:])
}

// configureRoots makes the first directory the workspace, and grants the other roots the same access.
func (t *Set) configureRoots(env *compat.Settings, c *engine.Config) error {
	const firstVariable, rootsVariable = "MCP_SHELL_DEFAULT_WORKDIR", "MCP_SHELL_ALLOWED_WORKDIRS"
	p := &c.Policy
	cwd, _ := os.Getwd() // without one, only absolute paths will be found
	find := func(path string) (string, bool) {
		path = mounts.RealPath(c.Dirs.Path(path, cwd))
		return path, isDir(path)
	}
	for _, named := range env.List(rootsVariable) {
		if root, ok := find(named); ok {
			t.roots = append(t.roots, root)
		} else {
			slog.Warn(rootsVariable + " names " + named + ", which is not a directory and is left out")
		}
	}
	first, ok := find(cmp.Or(env.Text(firstVariable), p.Workspace, "."))
	switch {
	case env.Has(rootsVariable) && len(t.roots) == 0:
		return fmt.Errorf("%s names no directory that exists; correct it, or leave it out", rootsVariable)
	case env.Has(firstVariable) && !ok:
		env.Fail(firstVariable, "a directory that exists")
	case env.Has(firstVariable) && len(t.roots) == 0 && p.Workspace != "":
		workspace, _ := find(p.Workspace)
		t.roots = []string{workspace}
	case !env.Has(firstVariable) && len(t.roots) == 0:
		return nil
	case !env.Has(firstVariable) && !policy.BeneathAny(first, t.roots):
		first = t.roots[0]
	}
	if t.firstDir = first; !policy.BeneathAny(first, t.roots) {
		t.roots = append(t.roots, first)
	}
	if p.MountAt != "" { // each command sees one root, in the one place
		p.Workspace = cmp.Or(p.Workspace, t.rootOf(first))
		return nil
	}
	p.Workspace = cmp.Or(p.Workspace, first)
	workspace, _ := find(p.Workspace)
	for _, root := range t.roots {
		switch {
		case p.Unconfined || policy.Beneath(root, workspace):
		case p.Access == policy.ReadWrite:
			p.Write = append(p.Write, root)
		default:
			p.Read = append(p.Read, root)
		}
	}
	return nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// rootOf returns the longest root that holds dir, or "".
func (s settings) rootOf(dir string) (longest string) {
	for _, root := range s.roots {
		if policy.Beneath(dir, root) && len(root) > len(longest) {
			longest = root
		}
	}
	return longest
}

// configureEvaluator can turn the evaluator on, but never off where the operator's profile has one.
func (t *Set) configureEvaluator(env *compat.Settings, c *engine.Config) error {
	const enhanced, evaluation = "MCP_SHELL_ENHANCED_MODE", "MCP_SHELL_LLM_EVALUATION"
	asked := strings.HasPrefix(t.mode, "enhanced") || env.Bool(enhanced, false) || env.Bool(evaluation, false)
	if !asked || !env.Bool(enhanced, true) || !env.Bool(evaluation, true) || t.mode == restrictive || c.Policy.Evaluator.Provider != "" {
		return nil
	}
	e := &c.Policy.Evaluator
	e.Timeout = time.Duration(env.Int("MCP_SHELL_LLM_TIMEOUT", 30, 1, 60)) * time.Second
	e.Fast = t.classify && (t.mode == "enhanced-fast" || env.Bool("MCP_SHELL_SKIP_SAFE_COMMANDS", false) || env.Bool("MCP_SHELL_ENABLE_PATTERN_FILTERING", false))
	e.Provider = cmp.Or(env.Choice("MCP_SHELL_LLM_PROVIDER", "openai", "anthropic", "custom"), "openai")
	if e.Model, e.URL = env.Text("MCP_SHELL_LLM_MODEL"), env.Text("MCP_SHELL_LLM_URL"); env.Has(keyVariable) {
		e.KeyEnv = keyVariable
	}
	switch {
	case e.KeyEnv == "" && e.URL == "":
		e.Provider, e.Model = "sampling", ""
	case e.Provider == "custom" && e.URL == "":
		env.Fail("MCP_SHELL_LLM_URL", "the base URL of an OpenAI-compatible API, which the provider custom needs")
	case e.Provider == "anthropic" && e.Model == "":
		env.Fail("MCP_SHELL_LLM_MODEL", "one of Anthropic's models")
	case e.Provider != "anthropic":
		e.Provider, e.Model = "openai", cmp.Or(e.Model, "gpt-4")
	}
	return readCriteria(env, c)
}

func readCriteria(env *compat.Settings, c *engine.Config) error {
	const variable, most = "MCP_VALIDATION_CRITERIA_PATH", 64 << 10
	cwd, _ := os.Getwd()
	path := c.Dirs.Path(cmp.Or(env.Text(variable), filepath.Join(os.TempDir(), "mcp-shell-server", "validation_criteria.txt")), cwd)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) && !env.Has(variable) {
		return nil
	} else if err != nil || !info.Mode().IsRegular() || info.Size() > most {
		return fmt.Errorf("the evaluator's criteria, %s, are not a file of at most 64 KiB; set %s to one", path, variable)
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, most))
	c.Policy.Evaluator.Criteria, c.Policy.Sources = strings.TrimPrefix(string(text), "\ufeff"), append(c.Policy.Sources, path)
	return err
}
