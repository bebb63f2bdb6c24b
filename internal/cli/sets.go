package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat/shellcommands"
	"bulkhead/internal/mcp/compat/shellmcp"
	"bulkhead/internal/mcp/compat/shellserver"
)

// toolSets lists what --tools can name. Each function returns its set, having declared the flags of the server that the
// set replaces, if it had any. It runs at every start, so variables are read later, by the set's methods.
func toolSets() map[string]func(*pflag.FlagSet) mcp.Set {
	return map[string]func(*pflag.FlagSet) mcp.Set{
		"default":          func(*pflag.FlagSet) mcp.Set { return mcp.Default{Version: Version()} },
		"mcp-shell-server": func(*pflag.FlagSet) mcp.Set { return &shellserver.Set{Version: Version(), Say: say} },
		"mcp-exec":         mcpExecSet,
		"mcp-terminal":     mcpTerminalSet,
		"shell-commands":   func(*pflag.FlagSet) mcp.Set { return new(shellcommands.Set) },
		"shell-mcp-server": func(*pflag.FlagSet) mcp.Set { return shellmcp.Set{} },
	}
}

// namedSet is a set under the name that --tools gives it.
type namedSet struct {
	mcp.Set
	name  string
	flags *pflag.FlagSet
}

func (n namedSet) Register(ctx context.Context, s *mcp.Server) error {
	return s.Install(ctx, n.name, n.Set)
}

// setFlags choose the sets of tools.
type setFlags struct {
	names []string
	sets  map[string]namedSet
}

func addSetFlags(cmd *cobra.Command) *setFlags {
	f := &setFlags{sets: map[string]namedSet{}}
	cmd.Flags().StringSliceVar(&f.names, "tools", []string{"default"}, "the `SET` of tools, or several with commas: "+setNames())
	for name, create := range toolSets() {
		own := pflag.NewFlagSet(name, pflag.ContinueOnError)
		f.sets[name] = namedSet{Set: create(own), name: name, flags: own}
		cmd.Flags().AddFlagSet(own)
	}
	// Where `bulkhead serve` stands in for another server, it gets that server's --version too.
	cmd.Version = Version()
	cmd.SetVersionTemplate("bulkhead version {{.Version}}\n")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return f.selectProfile(cmd.Flags()) }
	return f
}

func setNames() string { return strings.Join(slices.Sorted(maps.Keys(toolSets())), ", ") }

// choose returns the sets in the order named.
func (f *setFlags) choose() (sets []mcp.Set, err error) {
	left := maps.Clone(f.sets)
	for _, name := range f.names {
		name = strings.TrimSpace(name)
		if _, known := f.sets[name]; !known && name != "" {
			return nil, fmt.Errorf("unknown set of tools %q; use one of %s", name, setNames())
		}
		if set, first := left[name]; first {
			sets = append(sets, set)
			delete(left, name)
		}
	}
	if len(sets) == 0 {
		return nil, fmt.Errorf("--tools is empty; use one of %s", setNames())
	}
	for name, set := range left { // such a flag would have no effect, and may be meant as a restriction
		set.flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = fmt.Errorf("--%s belongs to the set %s; add that to --tools, or leave the flag out", flag.Name, name)
			}
		})
	}
	return sets, err
}

// selectProfile lets a set's own settings stand in for --profile, so that the other flags are layered over the result.
func (f *setFlags) selectProfile(flags *pflag.FlagSet) error {
	sets, err := f.choose()
	if err != nil {
		return err
	}
	var chosen, because string
	for _, set := range sets {
		selector, ok := set.(namedSet).Set.(mcp.ProfileSelector)
		if !ok {
			continue
		}
		switch profile, setting := selector.Profile(); {
		case profile == "" || profile == chosen:
		case flags.Changed("profile"):
			if stated := flags.Lookup("profile").Value.String(); stated != profile {
				say("%s would select the profile %s, but --profile %s overrides it", setting, profile, stated)
			}
		case chosen != "":
			return fmt.Errorf("%s selects the profile %s, and %s selects %s; remove one, or give --profile", because, chosen, setting, profile)
		default:
			chosen, because = profile, setting
		}
	}
	if chosen == "" {
		return nil
	}
	return flags.Set("profile", chosen)
}
