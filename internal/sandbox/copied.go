package sandbox

import (
	"archive/tar"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/guard"
	"bulkhead/internal/jobs"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit"
	"bulkhead/policy"
)

// remoteOf returns the backend that p names, if its sandboxes are on another machine.
func (m *Manager) remoteOf(p policy.Policy) backends.Remote {
	for _, backend := range m.config.Backends {
		if remote, ok := backend.(backends.Remote); ok && backend.Name() == p.Backend {
			return remote
		}
	}
	return nil
}

// backendsFor returns the backends to open p with, and the files that they copy if p names a remote one.
func (m *Manager) backendsFor(p policy.Policy) ([]backends.Backend, *hostFiles, error) {
	remote := m.remoteOf(p)
	if remote == nil {
		return m.config.Backends, nil, nil
	}
	files, err := m.hostFiles(p)
	return []backends.Backend{remote.Copying(files)}, files, err
}

// hostFiles implements backends.Files for one sandbox.
type hostFiles struct {
	workspace string
	hidden    []string      // patterns
	copy      *changes.Copy // of the workspace, if commands may write it
}

func (m *Manager) hostFiles(p policy.Policy) (*hostFiles, error) {
	f := &hostFiles{workspace: p.Workspace, hidden: slices.Clone(p.Hidden)}
	for _, match := range mounts.Scan(policy.Policy{Hidden: p.Hidden}) {
		if match.Real != match.Path { // hiding a link hides what it leads to
			f.hidden = append(f.hidden, mounts.Quote(match.Real))
		}
	}
	if p.Access == policy.Review {
		area, err := m.config.Review.Area()
		if err != nil {
			return nil, err
		}
		f.copy = area.Copy(f.hiddenBelow(p.Workspace))
		return f, area.Remember(p.ReadOnly, f.hidden)
	}
	return f, nil
}

func (f *hostFiles) hiddenBelow(root string) func(rel string) bool {
	// Most patterns name places far from the tree, which need not be tried on each of its files.
	patterns := slices.DeleteFunc(slices.Clone(f.hidden), func(pattern string) bool {
		path, literal := mounts.Rule{Pattern: pattern}.Literal()
		return literal && !policy.Beneath(path, root) && !policy.Beneath(root, path)
	})
	return func(rel string) bool {
		path := filepath.Join(root, rel)
		return slices.ContainsFunc(patterns, func(pattern string) bool { return mounts.Rule{Pattern: pattern}.Covers(path) })
	}
}

func (f *hostFiles) Pack(w *tar.Writer, path, name string) error {
	if f.copy != nil && path == f.workspace {
		return f.copy.Pack(w, name)
	}
	return changes.Pack(w, path, name, f.hiddenBelow(path))
}

func (f *hostFiles) Has(path string) bool {
	if f.hiddenBelow(path)(".") {
		return false
	}
	if rel, err := filepath.Rel(f.workspace, path); f.copy != nil && err == nil && filepath.IsLocal(rel) {
		return f.copy.Has(rel)
	}
	return changes.Has(path)
}

// copied is a sandbox that works on a copy of the workspace.
type copied struct {
	backends.RemoteSandbox
	copy     *changes.Copy // nil if commands cannot write it
	expected atomic.Bool   // its end is our doing
	fate     func() (why string, oom bool)
}

func newCopied(sandbox backends.RemoteSandbox, files *hostFiles) *copied {
	return &copied{RemoteSandbox: sandbox, copy: files.copy, fate: sync.OnceValues(sandbox.Fate)}
}

// Close first learns why the sandbox ended by itself, since closing it destroys the evidence.
func (c *copied) Close() error {
	if !c.expected.Load() {
		c.fate()
	}
	return c.RemoteSandbox.Close()
}

// collect makes pending changes of what commands have written to a copy.
func (s *Sandbox) collect() {
	c := s.copied
	if c == nil || c.copy == nil || !s.used.Load() || c.expected.Load() || s.lost() {
		return
	}
	switch err := c.Collect(c.copy.Receive); {
	case err == nil:
	case errors.Is(err, sandboxinit.ErrLost):
		s.tell(guard.Event{Text: "the sandbox was lost before its latest changes to the workspace came back"})
	default:
		s.tell(guard.Event{Text: "the changes to the workspace did not come back, and end with the sandbox unless a later command's do: " + err.Error()})
	}
}

// settleCopy comes at the end of each job. If the sandbox is lost, it returns what to tell the job.
func (s *Sandbox) settleCopy() Ending {
	c := s.copied
	if c == nil || c.expected.Load() || !s.lost() {
		s.collect()
		return Ending{}
	}
	why, outOfMemory := c.fate()
	why += ". The job is not run again"
	if c.copy != nil {
		why += ", and its changes are lost"
	}
	if outOfMemory {
		return Ending{jobs.OOM, why}
	}
	return Ending{jobs.Killed, why}
}

// IsRemote reports whether p names a backend whose sandboxes are on another machine.
func (m *Manager) IsRemote(p policy.Policy) bool { return m.remoteOf(p) != nil }
