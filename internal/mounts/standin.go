package mounts

import (
	"maps"
	"slices"

	"bulkhead/policy"
)

// standIns returns the last steps of a plan, which show other files in place of hidden or read-only ones. A path that is
// writable keeps its own file, so that no write is lost.
func (plan Plan) standIns(p policy.Policy) (steps Plan) {
	for _, path := range slices.Sorted(maps.Keys(p.StandIns)) {
		// A link could have been planted, to show a file that was never granted.
		source, err := follow(p.StandIns[path])
		if err != nil || len(source.links) > 0 || source.dir {
			continue
		}
		for _, target := range plan.unwritableAt(path) {
			steps = append(steps, Mount{Kind: Bind, Role: StandIn, Source: source.end, Target: target, ID: source.id})
		}
	}
	return steps
}

// unwritableAt returns the places in the sandbox where a file of the host's is hidden, or else shown read-only.
func (plan Plan) unwritableAt(path string) (targets []string) {
	for _, m := range plan {
		if m.Kind == Hide && !m.Dir && m.Source == path {
			targets = append(targets, m.Target)
		}
	}
	holder, granted := plan.Holder(path)
	if len(targets) == 0 && granted && !holder.Writable && !holder.moved() {
		return []string{path}
	}
	return targets
}
