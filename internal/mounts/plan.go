// Package mounts turns a policy into the one mount plan that every backend renders.
package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"bulkhead/internal/remedy"
	"bulkhead/policy"
)

// Kind is a kind of mount.
type Kind string

// The kinds of mount.
const (
	Bind    Kind = "bind"    // the host's Source at Target
	Pin     Kind = "pin"     // a writable Bind whose purpose is that Target cannot be renamed or removed
	Protect Kind = "protect" // a read-only Bind inside a writable one
	Hide    Kind = "hide"    // an empty directory, or a file that cannot be opened, over Target
	Link    Kind = "link"    // a symbolic link at Target whose text is Source
	Overlay Kind = "overlay" // Source at Target, with writes going to Upper
	Tmpfs   Kind = "tmpfs"
	Proc    Kind = "proc"
	Dev     Kind = "dev" // Devices and a private set of terminals
)

// Mount is one step of a plan.
type Mount struct {
	Kind        Kind
	Role        Role   `json:",omitempty"`
	Source      string `json:",omitempty"`
	Target      string
	Writable    bool        `json:",omitempty"`
	Dir         bool        `json:",omitempty"`
	Size        policy.Size `json:",omitempty"`
	Upper, Work string      `json:",omitempty"`
	// ID is the file that Source named when the plan was made. The init checks that this is what got mounted, because
	// another sandbox could swap a link into the path meanwhile.
	ID FileID `json:",omitzero"`
}

// Plan is a list of mounts, to be made in order on an empty root that is then made read-only.
type Plan []Mount

// Devices are the files under /dev that every sandbox gets.
func Devices() []string {
	return []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
}

// Build makes the plan for a policy with absolute paths. It changes nothing on disk; a backend calls Prepare.
func Build(p policy.Policy) (Plan, error) {
	grants, err := Grants(p)
	if err != nil {
		return nil, err
	}
	return grants.build(p)
}

// build adds the private mounts and the protections to a plan of grants.
func (plan Plan) build(p policy.Policy) (Plan, error) {
	grants := plan
	// Links in the private home are made on disk, by Prepare.
	onDisk := grants.inHome(grants.homeTarget(p.Home))
	plan = slices.DeleteFunc(slices.Clone(grants), func(m Mount) bool { return m.Kind == Link && slices.Contains(onDisk, m) })
	plan = slices.Concat(Plan{
		{Kind: Proc, Target: "/proc"},
		{Kind: Dev, Target: "/dev"},
		{Kind: Tmpfs, Target: "/dev/shm", Writable: true, Size: p.Limits.TmpSize},
		{Kind: Tmpfs, Target: "/tmp", Writable: true, Size: p.Limits.TmpSize},
	}, plan, grants.seal(p.Home.Sealed))
	// The private /tmp gives way only to a grant of /tmp itself, which the stable sort leaves after it.
	plan.sort()
	var covers Plan
	for _, match := range Scan(p) {
		covers = append(covers, grants.Cover(match)...)
	}
	plan = plan.with(append(covers, grants.homePins(covers, p.Home.Sealed)...))
	plan = append(plan, plan.standIns(p)...)
	for _, m := range plan {
		if !utf8.ValidString(m.Source + m.Target) {
			return nil, remedy.Errorf("rename it", "cannot mount %q: its name is not UTF-8", m.Target)
		}
	}
	return plan, nil
}

// Grants returns the binds that the policy asks for, and the links through which their paths lead.
func Grants(p policy.Policy) (Plan, error) {
	var asked Plan
	add := func(paths []string, writable bool) {
		for _, path := range paths {
			asked = append(asked, Mount{Kind: Bind, Source: path, Writable: writable})
		}
	}
	add(p.Write, true)
	add(p.Read, false)
	if p.Access != "" {
		asked = append(asked, Mount{Kind: Bind, Source: p.Workspace, Target: p.MountAt, Writable: p.Access != policy.ReadOnly})
	}
	stated := len(asked)
	add(p.System, false)

	// A read-only workspace counts too: a sandbox under another profile may have written there.
	plantable := []string{p.Workspace}
	routes := make([]route, len(asked))
	for i, m := range asked {
		r, err := follow(m.Source)
		switch {
		case err == nil:
			routes[i] = r
			if m.Writable {
				plantable = append(plantable, r.end)
			}
		case i < stated && errors.Is(err, fs.ErrNotExist):
			return nil, remedy.Errorf("create it, or grant another path", "%s does not exist", m.Source)
		case i < stated:
			return nil, fmt.Errorf("cannot grant %s: %w", m.Source, err)
		}
	}
	var plan Plan
	var home string
	if p.Home.At != "" {
		home = RealPath(p.Home.At)
	}
	for i, m := range asked {
		r := routes[i]
		if link := r.escape(plantable); link != "" && i < stated {
			return nil, remedy.Errorf("grant "+r.end+" itself if you mean it", "%s leads through %s, a link that a sandbox could have planted", m.Source, link)
		} else if link != "" || r.end == "" {
			continue
		}
		m.Source, m.Target, m.Dir, m.ID = r.end, cmp.Or(m.Target, r.end), r.dir, r.id
		plan = append(append(plan, m), r.linksInto(home)...)
	}
	plan, err := plan.withHome(p.Home, plantable)
	return plan.reduce(home), err
}

// reduce drops what an enclosing bind already gives. home is the path of the private home, if that has been moved.
func (plan Plan) reduce(home string) Plan {
	private := []string{"/tmp", "/dev", "/dev/shm", home}
	slices.SortStableFunc(plan, func(a, b Mount) int {
		if a.Writable == b.Writable {
			return 0
		} else if a.Writable {
			return -1
		}
		return 1
	})
	plan.sort()
	var kept Plan
	for _, m := range plan {
		if !slices.ContainsFunc(kept, func(outer Mount) bool {
			gives := policy.Beneath(m.Target, outer.Target) && (outer.Writable || !m.Writable) && outer.Role != PrivateHome
			return gives && !m.moved() && !m.overPrivate(outer, private)
		}) {
			kept = append(kept, m)
		}
	}
	return kept
}

func (m Mount) moved() bool { return m.Kind == Bind && m.Source != m.Target }

// overPrivate reports whether a private mount stands between m and outer, so that outer does not give m after all.
func (m Mount) overPrivate(outer Mount, privates []string) bool {
	return slices.ContainsFunc(privates, func(private string) bool {
		return policy.Beneath(m.Target, private) && !policy.Beneath(outer.Target, private)
	})
}

// sort puts parents first.
func (plan Plan) sort() {
	depth := func(m Mount) int { return strings.Count(strings.TrimSuffix(m.Target, "/"), "/") }
	slices.SortStableFunc(plan, func(a, b Mount) int { return depth(a) - depth(b) })
}

// with adds covers to the plan.
//
// The kernel refuses to rename a directory that is a mount point anywhere in the namespace. So pins are mounted and then
// buried under a second bind of their tree: they still hold, but make no boundary at which rename gives EXDEV.
func (plan Plan) with(covers Plan) Plan {
	covers.sort()
	var out Plan
	seen := map[Mount]bool{}
	for _, m := range plan {
		out = append(out, m)
		before := len(out)
		for _, pin := range covers {
			held := policy.Beneath(pin.Target, m.Target) && pin.Source == m.sourceOf(pin.Target)
			if pin.Kind == Pin && m.Kind == Bind && m.Writable && held && !seen[pin] {
				seen[pin] = true
				out = append(out, pin)
			}
		}
		if len(out) > before {
			out = append(out, m)
		}
	}
	// Hiding comes last, so that no bind from the host uncovers what is hidden.
	var hidden []string
	for _, kind := range []Kind{Protect, Hide} {
		for _, m := range covers {
			if m.Kind == kind && !seen[m] && !policy.BeneathAny(m.Target, hidden) {
				seen[m] = true
				out = append(out, m)
				if kind == Hide {
					hidden = append(hidden, m.Target)
				}
			}
		}
	}
	return out
}

// Holder returns the innermost bind that shows the host's path, which must be free of links.
func (plan Plan) Holder(path string) (holder Mount, ok bool) {
	home, _ := plan.home()
	for _, m := range plan {
		if m.Kind != Bind || !policy.Beneath(path, m.Source) {
			continue
		}
		if m.Role == "" && policy.Beneath(m.targetOf(path), home.Target) && !policy.Beneath(m.Target, home.Target) {
			continue // the private home covers this part of the bind
		}
		// A shared directory counts only where no grant shows the path itself.
		inner := len(m.Source) >= len(holder.Source)
		if !ok || (holder.Role == Shared && m.Role != Shared) || (inner && (m.Role == Shared) == (holder.Role == Shared)) {
			holder, ok = m, true
		}
	}
	return holder, ok
}

// Visible returns the mounts that no later one buries.
func (plan Plan) Visible() (visible Plan) {
	for i, m := range plan {
		if !slices.ContainsFunc(plan[i+1:], func(later Mount) bool { return policy.Beneath(m.Target, later.Target) }) {
			visible = append(visible, m)
		}
	}
	return visible
}
