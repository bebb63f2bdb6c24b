package denials

import (
	"fmt"

	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// HostPath answers for a program outside the sandbox that is to be held to the policy, such as an agent's file tool.
// path is free of links. Such a program sees the host's own file where commands get another in its place, so there the
// answer is no, with no fix.
func (x *Explainer) HostPath(path string, write bool) Verdict {
	p := x.policy
	verdict := x.Path(path, write)
	if p.Unconfined || !verdict.Allowed {
		return verdict
	}
	grants, _ := x.grants()
	holder, held := grants.Holder(path)
	private := privateTree(path)
	switch {
	case private != "" && (!held || !policy.Beneath(holder.Source, private)):
		return Verdict{Rule: fmt.Sprintf("commands have their own %s, and the host's is not granted", private)}
	case !held || x.onHost(path) != path:
		return Verdict{Rule: "it has that name only in the sandbox"}
	case x.hasPrivateCopy(path) || x.hasStandIn(path):
		return Verdict{Rule: "commands get a copy of it with no logins"}
	case p.Access == policy.Review && policy.Beneath(path, p.Workspace):
		return Verdict{Rule: "writes to the workspace are held for review, and only commands see them"}
	}
	for _, match := range mounts.Scan(p) { // a protected name may be a link to here
		if match.Real != match.Path && policy.Beneath(path, match.Real) && (match.Hidden || write) {
			return Verdict{Rule: "the protected path " + match.Path + " leads to it", Fix: "use a profile that does not protect it"}
		}
	}
	return verdict
}

func (x *Explainer) hasStandIn(path string) bool {
	for original := range x.policy.StandIns {
		if mounts.RealPath(original) == path {
			return true
		}
	}
	return false
}

// HiddenBeneath returns a file under dir that commands cannot read as it is, or "". dir is free of links.
func (x *Explainer) HiddenBeneath(dir string) string {
	for original := range x.policy.StandIns {
		if policy.Beneath(mounts.RealPath(original), dir) {
			return original
		}
	}
	var finder mounts.Finder
	for _, rule := range mounts.Rules(x.policy) {
		if !rule.Hidden {
			continue
		}
		for _, path := range finder.Paths(rule) {
			if match, exists := rule.At(path); exists && policy.Beneath(match.Real, dir) {
				return path
			}
		}
	}
	return ""
}
