package mounts

import (
	"maps"
	"slices"

	"bulkhead/policy"
)

// standIns returns the mounts that show other files in place of granted ones. A path that is writable keeps its own file,
// so that no write is lost.
func (plan Plan) standIns(p policy.Policy) (covers Plan) {
	for _, path := range slices.Sorted(maps.Keys(p.StandIns)) {
		holder, granted := plan.Holder(path)
		if !granted || holder.Writable || holder.moved() {
			continue
		}
		// A link could have been planted, to show a file that was never granted.
		if source, err := follow(p.StandIns[path]); err == nil && len(source.links) == 0 && !source.dir {
			covers = append(covers, Mount{Kind: Protect, Source: source.end, Target: path, ID: source.id})
		}
	}
	return covers
}
