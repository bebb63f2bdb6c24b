package mounts

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/remedy"
	"bulkhead/policy"
)

// Role tells apart the binds that do not show a path of the host at that same path, other than the workspace.
type Role string

// The roles of a bind. An ordinary grant has none.
const (
	PrivateHome Role = "home"     // the private home, at the path of the user's own
	Sealed      Role = "sealed"   // a read-only directory of the private home
	Shared      Role = "shared"   // one of policy.Home.Shared
	StandIn     Role = "stand-in" // one of policy.StandIns
)

// IsPoint reports whether a file of the private home with this mode is one that Prepare has made to mount on.
func IsPoint(mode fs.FileMode) bool { return mode&^0o500 == 0 }

// pointsOf lists the steps that need something in the private home. Their targets are relative to it.
func pointsOf(grants Plan, home policy.Home) Plan {
	dir := grants.homeTarget(home)
	points := grants.inHome(dir)
	for i := range points {
		points[i].Target = strings.TrimPrefix(points[i].Target, dir+"/")
	}
	return points
}

// Aliases maps the mount points that LinkGrants cannot fill, those of the workspace and of writable directories, to what a
// mount would show there.
func Aliases(p policy.Policy) map[string]string {
	grants, err := Grants(p)
	if err != nil || p.Home.Dir == "" {
		return nil
	}
	ownCache := filepath.Dir(filepath.Dir(p.Home.Dir)) // whose directories commands know by their real paths
	aliases := map[string]string{}
	for _, point := range pointsOf(grants, p.Home) {
		at := filepath.Join(p.Home.Dir, point.Target)
		if point.Kind == Bind && point.Dir && (point.Writable || point.Source == p.Workspace) && !policy.Beneath(point.Source, ownCache) {
			aliases[at] = point.Source
		}
	}
	return aliases
}

// LeadsToPoint reports whether a path in the private home is one that Prepare has made to mount on, or a directory above one.
func LeadsToPoint(home, path string) bool {
	register, _ := os.ReadFile(home + registerSuffix) // without one there are no points
	return slices.ContainsFunc(strings.Split(string(register), "\x00"), func(name string) bool {
		return policy.Beneath(filepath.Join(home, name), path)
	})
}

// registerSuffix makes the name of the file, beside a private home, that lists its mount points.
const registerSuffix = ".mounts"

// withHome fits the private home into a plan of grants: it moves the home's bind to Home.At, and adds the shared
// directories. Those that are missing, or that lead through a link in one of the plantable trees, are left out.
func (plan Plan) withHome(home policy.Home, plantable []string) (Plan, error) {
	target := home.Dir
	if home.At != "" {
		at, err := follow(home.At)
		if err != nil {
			return nil, remedy.Errorf("set HOME to a directory that exists", "cannot find the home directory: %w", err)
		}
		target = at.end
		for i, m := range plan {
			if m.Kind == Bind && m.Source == home.Dir {
				plan[i].Target, plan[i].Role = target, PrivateHome
			}
		}
		// Scripts and virtual environments that were made while the home was at Dir name it by that path.
		plan = append(plan, Mount{Kind: Link, Source: target, Target: home.Dir})
		plan = append(plan, at.links...)
	}
	for _, dir := range home.Shared {
		r, err := follow(dir)
		if err != nil || r.escape(plantable) != "" {
			continue
		}
		plan = append(plan, Mount{
			Kind: Bind, Role: Shared, Source: r.end, Target: filepath.Join(target, policy.SharedPath(dir)), Dir: r.dir, ID: r.id,
		})
	}
	return plan, nil
}

// linksInto returns the links that make the route work in a sandbox whose private home is at home.
//
// A link of the user's home such as ~/.cache -> /data/cache cannot be copied, since the private ~/.cache would then be
// read-only. So the link is made further down, at the very path that was asked for.
func (r route) linksInto(home string) Plan {
	links := slices.Clone(r.links)
	for i, link := range links {
		rest := r.rests[i]
		if policy.Beneath(link.Target, home) && rest != "" && !strings.Contains(rest+"/", "/../") {
			links[i].Source, links[i].Target = r.end, filepath.Join(link.Target, rest)
		}
	}
	return links
}

// home returns the bind of the private home, if that has been moved.
func (plan Plan) home() (Mount, bool) {
	for _, m := range plan {
		if m.Role == PrivateHome {
			return m, true
		}
	}
	return Mount{}, false
}

// inHome lists the steps of a plan of grants whose place is in the private home itself, and not in another grant that is
// mounted there. dir is the private home's path in the sandbox.
func (plan Plan) inHome(dir string) (steps Plan) {
	for _, m := range plan {
		if m.Target == dir || !policy.Beneath(m.Target, dir) {
			continue
		}
		enclosed := slices.ContainsFunc(plan, func(outer Mount) bool {
			return outer.Target != dir && outer.Target != m.Target &&
				policy.Beneath(outer.Target, dir) && policy.Beneath(m.Target, outer.Target)
		})
		if !enclosed {
			steps = append(steps, m)
		}
	}
	return steps
}

// homeTarget is the private home's path in a sandbox with mounts.
func (plan Plan) homeTarget(home policy.Home) string {
	moved, _ := plan.home()
	return cmp.Or(moved.Target, home.Dir)
}

// seal returns the read-only bind for Home.Sealed, if that directory is the private home's and not a grant's.
func (plan Plan) seal(sealed string) Plan {
	home, moved := plan.home()
	if !moved || sealed == home.Target || !policy.Beneath(sealed, home.Target) {
		return nil
	}
	steps := plan.inHome(home.Target)
	granted := slices.ContainsFunc(steps, func(m Mount) bool { return policy.Beneath(sealed, m.Target) })
	needed := slices.ContainsFunc(steps, func(m Mount) bool { return policy.Beneath(m.Target, sealed) })
	if granted || !needed {
		return nil
	}
	return Plan{{Kind: Bind, Role: Sealed, Source: home.sourceOf(sealed), Target: sealed, Dir: true}}
}

// homePins pins the directories of the private home that lead to a writable grant or to a cover. Protections are
// restored by path, so a command that could rename one of these could take its grant out from under them.
func (plan Plan) homePins(covers Plan, sealed string) (pins Plan) {
	home, moved := plan.home()
	if !moved {
		return nil
	}
	for _, m := range plan.inHome(home.Target) {
		covered := slices.ContainsFunc(covers, func(cover Mount) bool { return policy.Beneath(cover.Target, m.Target) })
		if m.Kind != Bind || (!m.Writable && !covered) {
			continue
		}
		for dir := filepath.Dir(m.Target); dir != home.Target; dir = filepath.Dir(dir) {
			if !policy.Beneath(dir, sealed) {
				pins = append(pins, Mount{Kind: Pin, Source: home.sourceOf(dir), Target: dir, Writable: true, Dir: true})
			}
		}
	}
	return pins
}

// sourceOf returns the host's path for a path in the sandbox that lies in the bind.
func (m Mount) sourceOf(target string) string {
	return filepath.Join(m.Source, strings.TrimPrefix(target, m.Target))
}

// targetOf is the reverse of sourceOf.
func (m Mount) targetOf(source string) string {
	return filepath.Join(m.Target, strings.TrimPrefix(source, m.Source))
}

// Unmounted returns the plan for a sandbox that cannot mount, in which every grant stays at its path on the host.
// The user's home is carved out of any wider grant, where a mount would have covered it.
//
// A file that stands in for another becomes a Link with the role StandIn, which only a broker can make. So do the copies of
// the user's settings: a tool that looks for its settings in every directory above the workspace comes to the real home.
func (plan Plan) Unmounted(private policy.Home) (out Plan) {
	if home, moved := plan.home(); moved {
		out = append(out, Mount{Kind: Hide, Source: home.Target, Target: home.Target, Dir: true})
		for _, name := range private.Settings {
			out = append(out, Mount{Kind: Link, Role: StandIn, Source: filepath.Join(home.Source, name), Target: filepath.Join(home.Target, name)})
		}
	}
	for _, m := range plan {
		if m.Role == Sealed || m.Kind == Pin {
			continue
		}
		if m.Role == StandIn {
			out = append(out, Mount{Kind: Link, Role: StandIn, Source: m.Source, Target: m.Target})
		}
		if m.Kind == Bind || m.Kind == Hide {
			m.Target, m.Role = m.Source, ""
		}
		out = append(out, m)
	}
	out.sort()
	return out
}
