package limits

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// cgroup is one limited cgroup, of either version.
type cgroup interface {
	add(pid int) error
	usage() Usage
	kill() error
	close()
}

// Group is the cgroup of one job.
type Group struct {
	tree   *Tree
	path   string
	cgroup cgroup
}

func (g *Group) create(l Limits) (err error) {
	for _, parent := range g.tree.parents {
		if err := os.Mkdir(filepath.Join(parent, g.path), 0o755); err != nil {
			return err
		}
	}
	g.cgroup, err = g.tree.hierarchy.limit(g.path, l, true)
	return err
}

func (g *Group) remove() error {
	var errs []error
	for _, parent := range g.tree.parents {
		errs = append(errs, remove(filepath.Join(parent, g.path)))
	}
	return errors.Join(errs...)
}

// Add moves a process in. Children that it already has stay outside, so it should be held
// until Add returns.
func (g *Group) Add(hostPID int) error {
	if hostPID <= 0 || hostPID == os.Getpid() { // to the kernel, 0 means the caller
		return fmt.Errorf("move process %d into its cgroup: not the pid of a job", hostPID)
	}
	if err := g.cgroup.add(hostPID); err != nil {
		return fmt.Errorf("move process %d into its cgroup: %w", hostPID, err)
	}
	return nil
}

// Adopt moves in the held process that a sandbox's init knows as nsPID. That number is
// untrusted: only a childless descendant of the process that launched the sandbox can match.
func (g *Group) Adopt(launcherHostPID, nsPID int) error {
	pid, err := findHeld(launcherHostPID, nsPID)
	if err != nil {
		return err
	}
	return g.Add(pid)
}

// Usage reads the job's counters. They go with the group, so call it before Release.
func (g *Group) Usage() Usage { return g.cgroup.usage() }

// Release removes the group: now if it is empty, otherwise soon after its last process ends.
// Until then those processes stay limited.
func (g *Group) Release() { g.tree.release(g) }
