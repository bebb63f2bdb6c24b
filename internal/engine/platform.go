package engine

import (
	"os"
	"strings"

	"bulkhead/backends/launch"
	"bulkhead/internal/platform"
	"bulkhead/internal/rules"
	"bulkhead/policy"
)

// CheckPlatform refuses a policy that asks for a sandbox on a system which has none.
func CheckPlatform(p policy.Policy) error {
	if platform.Linux || p.Unconfined {
		return nil
	}
	gap := launch.NeedsLinux()
	refusal := refuse("no_backend", gap.Fix, "profile %q needs a sandbox: %s", p.Profile, gap.Reason)
	refusal.Missing = map[policy.Guarantee]string{}
	for _, g := range p.Require {
		refusal.Missing[g] = gap.Reason
	}
	return refusal
}

// checkCmdText keeps an allow list whole under cmd.exe, which finds operators inside what the rules read as quotes.
func checkCmdText(stated policy.Rules, text string) error {
	if platform.Windows && stated.Allow != nil && strings.ContainsAny(text, `&|<>^%\`) {
		return refuse(rules.CodeOperator, "leave them out, and write paths with /", "with an allow list, text for cmd.exe may hold none of %s", `& | < > ^ % \`)
	}
	return nil
}

func windowsUser() string {
	if platform.Windows {
		return os.Getenv("USERNAME")
	}
	return ""
}
