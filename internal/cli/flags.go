package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead"
	"bulkhead/internal/config"
	"bulkhead/internal/credentials"
	"bulkhead/internal/engine"
	"bulkhead/internal/tomlfile"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// policyFlags are the flags with which the operator sets the ceiling.
type policyFlags struct {
	bulkhead.Options
	set *pflag.FlagSet
	// These are parsed late, so that an error can name its flag in our own words.
	timeout, memory string
}

func addPolicyFlags(cmd *cobra.Command, set *pflag.FlagSet) *policyFlags {
	f := &policyFlags{set: set}
	set.StringVar(&f.Profile, "profile", "", "the `NAME` or file of a profile: "+strings.Join(profiles.Names(), ", "))
	set.StringVar(&f.Backend, "backend", "", "use only the backend of this `NAME`; doctor lists them")
	set.StringVar(&f.Workspace, "workspace", "", "the project's `DIR` (default: the current directory)")
	set.StringArrayVar(&f.Read, "read", nil, "also let commands read `PATH`")
	set.StringArrayVar(&f.Write, "write", nil, "also let commands write `PATH`")
	set.StringArrayVar(&f.Env, "env", nil, "pass a variable in, or set it: `KEY[=VALUE]`")
	set.StringVar(&f.timeout, "timeout", "", "stop each command after this `TIME`, such as 30s")
	set.StringVar(&f.memory, "memory", "", "limit each command's memory to `SIZE`, such as 512MiB")
	set.Float64Var(&f.CPUs, "cpus", 0, "limit each command to `N` processors, such as 1.5")
	set.Int64Var(&f.Pids, "pids", 0, "limit each command to `N` processes and threads")
	set.StringVar(&f.CgroupParent, "cgroup-parent", "", "make cgroups under this `PATH`, or under self")
	set.StringVar(&f.Image, "image", "", "run in the image `REF`: a registry reference, an OCI layout or a saved tar")
	set.BoolVar(&f.Pull, "pull", false, "ask the registry what the image's tag means now")
	set.StringVar(&f.Runtime, "runtime", "", "the container backend's runtime (runc, crun or runsc), or a pod's RuntimeClass, by `NAME`")
	set.StringSliceVar(&f.AllowHosts, "allow-host", nil, "let commands reach `HOST[:PORT]`, *.SUFFIX, or a preset: go, npm, pypi, cargo, github")
	set.StringArrayVar(&f.Credentials, "credential", nil,
		"let commands use a login and not see it: `HOST[:PORT]=VARIABLE`, or one of "+strings.Join(credentials.ReadyMade(), ", "))
	set.BoolVar(&f.SSHAgent, "ssh-agent", false, "let commands ask your SSH and GnuPG agents for signatures, for git push and signed commits")
	set.IntSliceVar(&f.HostPorts, "host-port", nil, "let commands reach this `PORT` on the host's loopback")
	set.IntSliceVar(&f.Publish, "publish", nil, "put this `PORT` of the sandbox on the host's loopback")
	set.StringArrayVar(&f.Block, "block", nil, "refuse commands that match `RULE`, such as 'git push --force' or 're:PATTERN'")
	set.StringSliceVar(&f.AllowCommands, "allow-command", nil, "let only the program `NAME`, and others so named, start")
	set.SortFlags = false
	_ = cmd.RegisterFlagCompletionFunc("profile", cobra.FixedCompletions(profiles.Names(), cobra.ShellCompDirectiveDefault)) // the flag exists
	return f
}

func loadSettings() (config.Dirs, config.File, error) {
	dirs, err := config.FindDirs()
	if err != nil {
		return dirs, config.File{}, err
	}
	settings, err := config.Load(dirs)
	return dirs, settings, err
}

// options finishes the flags that take more than copying.
func (f *policyFlags) options() (bulkhead.Options, error) {
	options := f.Options
	if err := f.checkGiven(); err != nil {
		return options, err
	}
	if f.set.Changed("allow-command") && options.AllowCommands == nil {
		options.AllowCommands = []string{} // it allows nothing, where nil would allow everything
	}
	if f.timeout != "" {
		var timeout tomlfile.Duration
		if err := timeout.UnmarshalText([]byte(f.timeout)); err != nil {
			return options, fmt.Errorf("--timeout: %w", err)
		}
		options.Timeout = timeout.Duration
	}
	if f.memory != "" {
		var err error
		if options.Memory, err = policy.ParseSize(f.memory); err != nil {
			return options, fmt.Errorf("--memory: %w", err)
		}
	}
	return options, nil
}

// checkGiven refuses a flag that is given as nothing. That is usually an unset shell variable, which must not quietly
// mean the default.
func (f *policyFlags) checkGiven() (err error) {
	f.set.Visit(func(flag *pflag.Flag) {
		if flag.Value.Type() == "string" && flag.Value.String() == "" && flag.Name != "command" {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
	})
	if slices.Contains(slices.Concat(f.Read, f.Write), "") {
		return errors.New("--read or --write is empty; give it a path, or leave it out")
	}
	if (f.set.Changed("cpus") && f.CPUs == 0) || (f.set.Changed("pids") && f.Pids == 0) {
		return errors.New("--cpus and --pids must be above zero; leave one out for no limit")
	}
	return err
}

// config layers the flags over the profile and config.toml.
func (f *policyFlags) config() (engine.Config, error) {
	options, err := f.options()
	if err != nil {
		return engine.Config{}, err
	}
	return options.EngineConfig()
}

// oneShot returns an engine for a command of the CLI's own. The caller closes it.
func (f *policyFlags) oneShot() (*engine.Engine, error) {
	c, err := f.config()
	if err != nil {
		return nil, err
	}
	c.OneShot = true
	return engine.New(c)
}
