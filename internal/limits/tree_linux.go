package limits

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	treePrefix = "bulkhead-tree-"
	reapEvery  = time.Second
)

// hierarchy is what differs between cgroup v1 and v2. Paths are relative to the parents.
type hierarchy interface {
	// parents lists the directories in each of which every cgroup is made.
	parents() []string
	// prepare readies a new tree for jobs, and restore undoes that when it is gone. Both run
	// with the parents locked.
	prepare(tree string) (map[string]Controller, error)
	restore() error
	// limit sets the limits of a new cgroup and reads them back.
	limit(path string, l Limits, job bool) (cgroup, error)
}

// Tree holds the cgroups of one server. Its methods, and those of its groups, may be called concurrently.
type Tree struct {
	hierarchy   hierarchy
	parents     []string
	name        string
	total       Limits
	controllers map[string]Controller
	held        []*os.File // the tree's own directories, locked to show that it lives

	mu     sync.Mutex
	groups map[*Group]bool // true once released; nil once closed
	made   uint64
	reaper *time.Timer // set while released groups remain
}

// Open makes a Tree, and removes those that crashed servers left in the same place. Where
// this user has no cgroup, or the total cannot be enforced, the error is an *UnavailableError.
//
// Open may move this process to another cgroup. Call it before starting a sandbox: the kernel
// may refuse to move processes out of the cgroup that was left.
func Open(o Options) (*Tree, error) {
	if err := o.Total.Validate(); err != nil {
		return nil, fmt.Errorf("total %w", err)
	}
	h, err := locate(o.Parent)
	if err != nil {
		return nil, err
	}
	if o.Found != nil {
		o.Found()
	}
	t := &Tree{hierarchy: h, parents: h.parents(), name: treePrefix + rand.Text()[:12], total: o.Total, groups: map[*Group]bool{}}
	if err := t.withParentsLocked(func() error { return t.create(o.Preferred) }); err != nil {
		_ = t.Close() // the first failure is the one to report
		if _, ok := errors.AsType[*UnavailableError](err); ok {
			return nil, err
		}
		return nil, unavailable(fixDelegate, "%v", err)
	}
	return t, nil
}

// withParentsLocked keeps other servers from sweeping a tree that is not yet locked, and from
// restoring a parent that is being prepared.
func (t *Tree) withParentsLocked(do func() error) error {
	for _, parent := range t.parents {
		held, err := lock(parent, patience)
		if err != nil {
			return err
		}
		defer held.Close()
	}
	return do()
}

func (t *Tree) create(preferred Limits) (err error) {
	// Backward, because on v1 pids sorts last, and only there can a kill stop forks. Close keeps this order.
	for _, parent := range slices.Backward(t.parents) {
		sweep(parent)
		dir := filepath.Join(parent, t.name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		held, err := lock(dir, 0)
		if err != nil {
			return errors.Join(err, remove(dir))
		}
		t.held = append(t.held, held)
	}
	if t.controllers, err = t.hierarchy.prepare(t.name); err != nil {
		return err
	}
	if err := t.canEnforce(t.total); err != nil {
		return err
	}
	if t.controllers[Memory].Mechanism != "" {
		t.total.Memory = cmp.Or(t.total.Memory, preferred.Memory)
	}
	if t.controllers[Pids].Mechanism != "" {
		t.total.Pids = cmp.Or(t.total.Pids, preferred.Pids)
	}
	_, err = t.hierarchy.limit(t.name, t.total, false)
	return err
}

// sweep destroys this user's trees in parent whose servers have died.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent) // what cannot be listed is not ours to clear
	for _, e := range entries {
		dir := filepath.Join(parent, e.Name())
		var st unix.Stat_t
		if !strings.HasPrefix(e.Name(), treePrefix) || unix.Stat(dir, &st) != nil || int(st.Uid) != os.Geteuid() {
			continue
		}
		held, err := lock(dir, 0)
		if err != nil {
			continue
		}
		if !slices.Contains(members(dir), os.Getpid()) { // we may be a job of the dead server
			_ = destroy(dir) // a process stuck in the kernel must not keep this server from starting
		}
		held.Close()
	}
}

// Controllers describes Memory, CPU and Pids. Often only some of them are delegated.
func (t *Tree) Controllers() map[string]Controller { return maps.Clone(t.controllers) }

func (t *Tree) canEnforce(l Limits) error {
	for _, name := range l.needs() {
		if c := t.controllers[name]; c.Mechanism == "" {
			return &UnavailableError{Reason: c.Reason, Fix: c.Fix}
		}
	}
	return nil
}

// Job makes an empty group, which the caller must release. A limit that cannot be enforced
// gives an *UnavailableError.
func (t *Tree) Job(l Limits) (*Group, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	if err := t.canEnforce(l); err != nil {
		return nil, err
	}
	if t.total.CPUs != 0 {
		l.CPUs = min(l.CPUs, t.total.CPUs) // v1 refuses a quota above its parent's
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.groups == nil {
		return nil, fmt.Errorf("make a job's cgroup: %w", os.ErrClosed)
	}
	t.made++
	g := &Group{tree: t, path: fmt.Sprintf("%s/job-%d", t.name, t.made)}
	if err := g.create(l); err != nil {
		return nil, fmt.Errorf("make a job's cgroup: %w", errors.Join(err, g.remove()))
	}
	t.groups[g] = false
	return g, nil
}

// release removes g now, or else leaves it to the reaper. So released groups never outnumber
// the processes that were alive at its last round or since.
func (t *Tree) release(g *Group) {
	err := g.remove()
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.groups[g]; !ok {
		return
	}
	if err == nil {
		g.cgroup.close()
		delete(t.groups, g)
		return
	}
	t.groups[g] = true
	if t.reaper == nil {
		t.reaper = time.AfterFunc(reapEvery, t.reap)
	}
}

func (t *Tree) reap() {
	t.mu.Lock()
	groups := maps.Clone(t.groups)
	t.reaper = nil
	t.mu.Unlock()
	for g, released := range groups {
		if released {
			t.release(g)
		}
	}
}

// Close kills every process in the tree and removes its cgroups.
func (t *Tree) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reaper != nil {
		t.reaper.Stop()
	}
	for g := range t.groups {
		g.cgroup.close()
	}
	t.groups = nil
	if len(t.held) == 0 {
		return nil
	}
	var errs []error
	for _, held := range t.held {
		errs = append(errs, destroy(held.Name()), held.Close())
	}
	t.held = nil
	return errors.Join(append(errs, t.withParentsLocked(t.hierarchy.restore))...)
}
