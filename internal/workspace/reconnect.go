package workspace

import (
	"slices"

	"bulkhead/internal/config"
	"bulkhead/policy"
)

// Reconnect gives an open sandbox another network. stated is the policy that it was opened for, and open is that policy
// as it was fitted. The result has open's mounts, with the variables that go with net. If net needs other mounts, ok is
// false.
func Reconnect(open, stated policy.Policy, net policy.Net, dirs config.Dirs) (fitted policy.Policy, ok bool, err error) {
	fitted = open.Clone()
	fitted.Net.AllowHosts = net.AllowHosts
	fitted.Net.HostPorts = net.HostPorts
	fitted.Net.Publish = net.Publish
	if stated.Net.Proxied() || !net.Proxied() { // a proxy that allows nothing does no harm
		return fitted, true, nil
	}
	before := Resolve(stated, dirs).Policy
	stated.Net = net
	after := resolve(stated, dirs, true)
	if slices.ContainsFunc(after.Policy.System, func(path string) bool { return !slices.Contains(before.System, path) }) {
		return open, false, nil
	}
	applyDifference(fitted.Env, before.Env, after.Policy.Env)
	applyDifference(fitted.Home.Env, before.Home.Env, after.Policy.Home.Env)
	fitted.Net.Withheld = after.Policy.Net.Withheld
	return fitted, true, after.Prepare()
}

// applyDifference changes env in the ways that after differs from before. What else the sandbox was given stays.
func applyDifference(env, before, after map[string]string) {
	for name := range before {
		if _, kept := after[name]; !kept {
			delete(env, name)
		}
	}
	for name, value := range after {
		if old, had := before[name]; !had || old != value {
			env[name] = value
		}
	}
}
