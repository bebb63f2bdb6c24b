// Package broker stands in for namespaces on a host that refuses them.
//
// The broker is a process between the server and a sandbox's init. A seccomp filter stops the system calls that Landlock
// cannot decide, and the broker answers them. That gives commands a private loopback, a private /tmp, terminals and
// System V objects of their own, and paths that stay protected inside a writable tree.
//
// One rule keeps it safe. A caller can change its memory and its descriptors after the broker has looked at them, so a
// call is let through only if the kernel would refuse its dangerous forms anyway. Every other call the broker makes
// itself, with its own copy of the arguments. It holds no capability, and Landlock keeps its writes to the granted trees.
//
// Start reading at traps, in traps_linux.go, which lists every call that is stopped and what answers it.
package broker

import (
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// Config is what a broker needs besides the sandbox's mount plan.
type Config struct {
	Scratch Scratch
	// Guarded are the writable trees in which a path may be protected. Landlock cannot take a right away beneath a
	// directory that has it, so it grants these for reading only, and the broker makes every change in them.
	Guarded []string
	// Screened are the trees in which a path may be hidden, and which cannot be carved because they gain entries. If
	// there is any, the broker opens every file that a command reads.
	Screened []string
	// Aliases are the directories of the private home that show a granted one, as ~/project shows the workspace.
	Aliases map[string]string
}

// Scratch is the host's directories that hold a sandbox's temporary files. They are removed with the sandbox.
type Scratch struct {
	Disk   string // holds TMPDIR and the private /tmp
	Memory string // holds the private /dev/shm; the same as Disk on a host that has no /dev/shm
}

// TempDir is the value of TMPDIR. It is apart from the private /tmp, so that each file has one name, and it needs no
// help from the broker. The name is short because a socket's path has room for only 107 bytes.
func (s Scratch) TempDir() string { return filepath.Join(s.Disk, "t") }

func (s Scratch) tmp() string   { return filepath.Join(s.Disk, "tmp") }
func (s Scratch) shm() string   { return filepath.Join(s.Memory, "shm") }
func (s Scratch) empty() string { return filepath.Join(s.Disk, "empty") }

func (s Scratch) writable() []string { return []string{s.TempDir(), s.tmp(), s.shm()} }

// NewConfig decides which of the plan's trees need the broker. Here and below, a plan is one from Plan.Unmounted.
func NewConfig(p policy.Policy, plan mounts.Plan, scratch Scratch) Config {
	config := Config{Scratch: scratch, Aliases: mounts.Aliases(p)}
	rules := mounts.Rules(p)
	for _, m := range plan {
		// A link may have led a rule into a tree that its pattern does not name.
		if m.Kind == mounts.Protect || m.Kind == mounts.Hide {
			rules = append(rules, mounts.Rule{Pattern: mounts.Quote(m.Source), Hidden: m.Kind == mounts.Hide})
		}
	}
	workspace := mounts.RealPath(p.Workspace)
	for _, tree := range binds(plan) {
		var protects, hides bool
		for _, rule := range rules {
			if mayMatchIn(rule.Pattern, tree.Source) {
				protects = true
				hides = hides || rule.Hidden
			}
		}
		if protects && tree.Writable {
			config.Guarded = append(config.Guarded, tree.Source)
		}
		if hides && (tree.Writable || tree.Source == workspace) {
			config.Screened = append(config.Screened, tree.Source)
		}
	}
	return config
}

// binds lists the granted trees that no later Hide buries.
func binds(plan mounts.Plan) (trees mounts.Plan) {
	for i, m := range plan {
		if m.Kind != mounts.Bind || slices.Contains(trees, m) {
			continue
		}
		buries := func(later mounts.Mount) bool {
			return later.Kind == mounts.Hide && policy.Beneath(m.Source, later.Source)
		}
		if !slices.ContainsFunc(plan[i+1:], buries) {
			trees = append(trees, m)
		}
	}
	return trees
}

// mayMatchIn reports whether a pattern could match the tree, or a path in it.
func mayMatchIn(pattern, tree string) bool {
	wanted := strings.Split(strings.TrimSuffix(pattern, "/"), "/")
	for i, name := range strings.Split(strings.TrimSuffix(tree, "/"), "/") {
		if i == len(wanted) {
			return false
		}
		if wanted[i] == "**" {
			return true
		}
		if matches, _ := filepath.Match(wanted[i], name); !matches { // the pattern was checked with its profile
			return false
		}
	}
	return true
}

// Native returns the plan that Landlock is to enforce: all that commands may do without the broker.
func (c Config) Native(plan mounts.Plan) (native mounts.Plan) {
	for _, m := range plan {
		m.Writable = m.Writable && !slices.Contains(c.Guarded, m.Source)
		// Once there is a screened tree the broker opens every file, but carving still keeps the rest from being run.
		if m.Kind == mounts.Bind || (m.Kind == mounts.Hide && !policy.BeneathAny(m.Source, c.Screened)) {
			native = append(native, m)
		}
	}
	for _, dir := range c.Scratch.writable() {
		native = append(native, mounts.Mount{Kind: mounts.Bind, Source: dir, Target: dir, Writable: true, Dir: true})
	}
	return native
}

// RealPath returns where the host keeps what commands know by this absolute path. It follows no link.
func (c Config) RealPath(plan mounts.Plan, path string) string {
	for _, private := range privateDirs(c.Scratch, plan) {
		rest, inside := strings.CutPrefix(filepath.Clean(path)+"/", private.name+"/")
		first, _, _ := strings.Cut(rest, "/")
		if inside && !private.shows(first) {
			return filepath.Join(private.real, rest)
		}
	}
	return path
}

// privateDir is a directory of the host's in whose place commands get one of their own.
type privateDir struct {
	name string // /tmp
	real string
	// granted are the host's entries that lead to a granted path, such as a workspace under /tmp. They stay in view.
	granted []string
}

func (d privateDir) shows(entry string) bool { return slices.Contains(d.granted, entry) }

func privateDirs(scratch Scratch, plan mounts.Plan) []privateDir {
	granted := []string{scratch.Disk, scratch.Memory}
	for _, m := range plan {
		switch m.Kind {
		case mounts.Bind:
			granted = append(granted, m.Source)
		case mounts.Link:
			granted = append(granted, m.Target)
		}
	}
	var dirs []privateDir
	for _, dir := range []privateDir{{name: "/tmp", real: scratch.tmp()}, {name: "/dev/shm", real: scratch.shm()}} {
		if slices.Contains(granted, dir.name) {
			continue // the operator has asked for the host's
		}
		for _, path := range granted {
			if rest, inside := strings.CutPrefix(path, dir.name+"/"); inside {
				entry, _, _ := strings.Cut(rest, "/")
				dir.granted = append(dir.granted, entry)
			}
		}
		dirs = append(dirs, dir)
	}
	return dirs
}
