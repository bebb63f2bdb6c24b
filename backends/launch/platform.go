package launch

import (
	"bulkhead/backends"
	"bulkhead/internal/platform"
	"bulkhead/policy"
)

// CheckPlatform refuses a policy that asks for a sandbox on a system which has none.
func CheckPlatform(p policy.Policy) error {
	if platform.Linux || p.Unconfined {
		return nil
	}
	gap := NeedsLinux()
	refusal := backends.Refuse("no_backend", gap.Fix, "profile %q needs a sandbox: %s", p.Profile, gap.Reason)
	refusal.Missing = map[policy.Guarantee]string{}
	for _, g := range p.Require {
		refusal.Missing[g] = gap.Reason
	}
	return refusal
}
