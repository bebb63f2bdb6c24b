package landlock

import (
	"context"
	"errors"
	"os"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/broker"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandboxinit/wire"
)

// openWithoutNamespaces opens a sandbox under a broker, or else on Landlock and seccomp alone. gap says why there are no
// namespaces.
func openWithoutNamespaces(ctx context.Context, spec backends.Spec, config wire.Config, abi int, gap backends.Gap) (backends.Sandbox, error) {
	config = unmounted(config, abi)
	config.Plan = config.Plan.Unmounted(spec.Policy.Home)
	mounts.LinkGrants(spec.Policy)
	sandbox, err := openBrokered(ctx, spec, config)
	unavailable, noBroker := errors.AsType[*backends.Unavailable](err)
	if !noBroker {
		return sandbox, err
	}
	gap.Reason += "; the broker that stands in for them cannot start: " + unavailable.Reason
	if spec.Policy.Net.Bridged() {
		gap.Reason = "hosts and ports can be listed only where commands have a loopback of their own, and " + gap.Reason
		return nil, &backends.Unavailable{Gap: gap}
	}
	cmd := launch.Command()
	cmd.ExtraFiles = []*os.File{spec.Stdin}
	alone, err := launch.Start(cmd)
	if err != nil {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: "the init did not start: " + err.Error()}}
	}
	return configure(ctx, alone, spec, config, gap)
}

func unmounted(config wire.Config, abi int) wire.Config {
	config.HostProc = true
	config.Landlock = abi
	return config
}

func openBrokered(ctx context.Context, spec backends.Spec, config wire.Config) (backends.Sandbox, error) {
	if err := broker.Check(config.Landlock); err != nil {
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: err.Error()}}
	}
	scratch, err := broker.NewScratch(config.TempParent)
	if err != nil {
		return nil, err
	}
	brokerConfig := broker.NewConfig(spec.Policy, config.Plan, scratch)
	config.Broker = &brokerConfig

	cmd := launch.Command()
	cmd.Args, cmd.ExtraFiles = scratch.Args(), []*os.File{spec.Stdin}
	var sandbox *launch.Sandbox
	err = broker.Start(brokerConfig, config.Plan, config.Landlock, func() (err error) {
		sandbox, err = launch.Start(cmd)
		return err
	})
	if err != nil {
		scratch.Remove()
		return nil, &backends.Unavailable{Gap: backends.Gap{Reason: err.Error()}}
	}
	sandbox.Cleanup = scratch.Remove // for a broker that was killed before it could
	return configure(ctx, sandbox, spec, config, backends.Gap{})
}
