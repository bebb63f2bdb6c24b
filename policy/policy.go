// Package policy says what a sandboxed command is allowed, as pure values.
// The zero Policy grants nothing. Start from profiles.Load for a useful one.
package policy

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Access is what commands may do to the workspace.
type Access string

// The kinds of access. The zero Access leaves the workspace out.
const (
	ReadOnly  Access = "read"
	Review    Access = "review" // writes are held in an overlay until a person applies them
	ReadWrite Access = "write"
)

// Policy is everything that the operator allows.
//
// In a profile, paths may start with ~ or be relative to the workspace. A backend is given absolute paths only.
// Each field has a place in the encoding of [Policy.Digest].
type Policy struct {
	Profile string // the name shown in receipts
	Backend string // empty lets the selector choose
	// Sources are the files that the policy was read from. Commands must not be able to change them.
	Sources []string

	// Unconfined grants everything. Only backends that isolate nothing accept it.
	Unconfined bool

	Workspace string
	Access    Access
	MountAt   string // where commands see the workspace; empty for its real path

	System   []string // readable where present
	Read     []string // readable, and must exist
	Write    []string // writable, and must exist
	ReadOnly []string // patterns inside granted trees that stay unchanged
	Hidden   []string // patterns inside granted trees that stay unread

	// RootOnly are the paths in Hidden that are there only because root alone may read them. Granting one shows it.
	RootOnly []string
	// StandIns maps a readable or a hidden file to another that commands see in its place.
	StandIns map[string]string
	// Lent maps a name in the private home to a directory of the host's, whose entries commands can read there.
	Lent map[string]string
	// Home is set when the policy is fitted to a machine, if Toolchains is.
	Home Home

	// Toolchains adds the user's compilers, their downloaded packages, git's directories and a lasting private home.
	Toolchains bool
	// Anonymous runs commands as user 65534, with no access to Unix sockets that the kernel cannot tell from the host's.
	Anonymous bool
	// Undo takes a checkpoint of the workspace before and after each command that can write it.
	Undo bool
	// ShowDotenv leaves the values of the workspace's .env files unmasked in replies, history and diffs.
	ShowDotenv bool
	// Fresh opens a new sandbox for each command.
	Fresh bool

	PassEnv []string          // names, or patterns with *, copied from the operator's environment
	Env     map[string]string // set outright

	Net   Net
	Rules Rules
	// Evaluator, if it has a Provider, has a model judge each command that the rules let through.
	Evaluator Evaluator

	// Image is the root filesystem, in place of the host's system directories. Not every backend can have one.
	Image string
	// Runtime is the OCI runtime of the container backend, or the RuntimeClass of a pod. Empty means the default.
	Runtime string

	Limits  Limits
	Timeout time.Duration // zero for none

	Require []Guarantee // nothing runs without these
	Prefer  []Guarantee // the selector gets as many of these as it can
}

// Limits bound what commands use. A zero field sets no limit. A limit whose guarantee is not required is applied only
// where the host allows it.
type Limits struct {
	Resources           // each job's process tree
	Total     Resources // all jobs together
	FileSize  Size      // any one file that a command writes
	TmpSize   Size      // the private /tmp
	// DefaultTotals gives memory and processes a total that is taken from the machine's size, where Total has none.
	DefaultTotals bool
}

// Resources are the limits that take a cgroup.
type Resources struct {
	Memory Size    // with no swap
	CPUs   float64 // CPU seconds a second
	Pids   int64   // processes and threads
}

// Guarantees lists those that r sets.
func (r Resources) Guarantees() (set []Guarantee) {
	for i, isSet := range []bool{r.Memory != 0, r.CPUs != 0, r.Pids != 0} {
		if isSet {
			set = append(set, []Guarantee{Memory, CPU, Pids}[i])
		}
	}
	return set
}

// Net lists the ways out of and into a sandbox. The zero Net has none.
type Net struct {
	Open       bool     // share the host's network, so that the rest has no effect
	AllowHosts []string // names, *.suffixes, addresses and presets, reached through the proxy
	AskHosts   bool     // put an unlisted host to a person
	HostPorts  []int    // on the host's loopback, reachable from inside
	Publish    []int    // on the sandbox's loopback, reachable from the host's

	// Credentials are logins that commands can use and never hold. Each allows its host too.
	Credentials []Credential
	// Withheld are the hosts, as HOST or HOST:PORT, for which the user has a login that commands do not get.
	Withheld []string
	// SSHAgent lets commands ask the user's SSH agent for signatures, and GnuPG's agent too if git signs with that.
	SSHAgent bool
}

// Proxied reports whether commands get the proxy.
func (n Net) Proxied() bool {
	return !n.Open && (len(n.AllowHosts)+len(n.Credentials) > 0 || n.AskHosts)
}

// Bridged reports whether any traffic passes through the init, which takes a loopback of the sandbox's own.
func (n Net) Bridged() bool { return n.Proxied() || (!n.Open && len(n.HostPorts)+len(n.Publish) > 0) }

// Rules judge a command by its text. They catch mistakes; the sandbox is the boundary. The zero Rules pass everything.
type Rules struct {
	Block   []string // commands to refuse: "rm -rf /", or "re:PATTERN"
	Allow   []string // the only programs that may start; nil is no list, and empty allows nothing
	Dirs    []string // the directory and the paths named in a command must lie in one of these
	Level   string   // "", "permissive", "moderate" or "strict"
	Confirm bool     // dangerous commands need approval
	Ask     []string // commands that need approval, written as in Block
}

// Evaluator says which model judges commands.
type Evaluator struct {
	Provider string // "sampling", "openai" or "anthropic"
	Model    string
	URL      string
	KeyEnv   string // the variable that holds the key
	Timeout  time.Duration
	Fast     bool // skip plainly safe commands
	Criteria string
}

// Clone returns a copy that shares nothing with p.
func (p Policy) Clone() Policy {
	for _, list := range []*[]string{&p.Sources, &p.System, &p.Read, &p.Write, &p.ReadOnly, &p.Hidden, &p.PassEnv,
		&p.Net.AllowHosts, &p.Rules.Block, &p.Rules.Allow, &p.Rules.Dirs, &p.Rules.Ask} {
		*list = slices.Clone(*list)
	}
	p.Net.Credentials = cloneCredentials(p.Net.Credentials)
	p.Net.Withheld = slices.Clone(p.Net.Withheld)
	p.RootOnly = slices.Clone(p.RootOnly)
	p.StandIns = maps.Clone(p.StandIns)
	p.Lent = maps.Clone(p.Lent)
	p.Require, p.Prefer = slices.Clone(p.Require), slices.Clone(p.Prefer)
	p.Net.HostPorts, p.Net.Publish = slices.Clone(p.Net.HostPorts), slices.Clone(p.Net.Publish)
	env := make(map[string]string, len(p.Env))
	maps.Copy(env, p.Env)
	p.Env = env
	p.Home = p.Home.clone()
	return p
}

// Need adds guarantees to those required.
func (p *Policy) Need(guarantees ...Guarantee) {
	for _, g := range guarantees {
		if !slices.Contains(p.Require, g) {
			p.Require = append(p.Require, g)
		}
	}
}

// Dir is the workspace's path as commands see it.
func (p Policy) Dir() string {
	if p.MountAt != "" {
		return p.MountAt
	}
	return p.Workspace
}

// Beneath reports whether path is dir or lies under it, by whole components. Both must be clean.
func Beneath(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && dir != "" && (rest == "" || rest[0] == filepath.Separator || dir == string(filepath.Separator))
}

// BeneathAny reports whether path is Beneath one of dirs.
func BeneathAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Beneath(path, dir) })
}

// IsImagePath tells an image's path from a registry's reference by its spelling, so that a file planted in the working
// directory cannot stand in for a registry's image.
func IsImagePath(image string) bool {
	return strings.HasPrefix(image, "/") || strings.HasPrefix(image, ".") || strings.HasSuffix(image, ".tar")
}
