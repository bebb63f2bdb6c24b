package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"bulkhead"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/grants"
	"bulkhead/internal/operator"
)

// allowFlags are those of `bulkhead allow`.
type allowFlags struct {
	values             map[grants.Flag]*[]string
	save, list, remove bool
	servers            *serverFlags
}

func allowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "allow [flags]", Short: "Let a running server's commands reach one more host, port or path",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%.100q needs a flag before it: --allow-host, --host-port, --publish, --read or --write", args[0])
			}
			return nil
		},
		Long: "Widen a running server, with no restart. A host or port takes effect in the sandbox as it is. After a path, later\n" +
			"commands get a new sandbox with the same directory and variables, and running jobs go on in theirs.",
		Example: "  bulkhead allow --allow-host npm\n  bulkhead allow --save --read ~/datasets\n  bulkhead allow --remove --allow-host npm",
	}
	set := cmd.Flags()
	f := &allowFlags{values: map[grants.Flag]*[]string{
		grants.AllowHost: set.StringSlice("allow-host", nil, "let commands reach `HOST[:PORT]`, *.SUFFIX, or a preset such as npm"),
		grants.HostPort:  set.StringSlice("host-port", nil, "let commands reach this `PORT` on the host's loopback"),
		grants.Publish:   set.StringSlice("publish", nil, "put this `PORT` of the sandbox on the host's loopback"),
		grants.Read:      set.StringArray("read", nil, "let commands read `PATH`"),
		grants.Write:     set.StringArray("write", nil, "let commands write `PATH`"),
	}}
	set.BoolVar(&f.save, "save", false, "also keep it for this workspace, in your own config")
	set.BoolVar(&f.remove, "remove", false, "take it back, from the running servers and from what is saved")
	set.BoolVar(&f.list, "list", false, "list the grants")
	f.servers = addServerFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("list", "remove")
	cmd.MarkFlagsMutuallyExclusive("list", "save")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *allowFlags) run(cmd *cobra.Command) error {
	running, err := f.servers.find(cmd.Context())
	if err != nil {
		return err
	}
	if !f.save && running.named == "" && len(running.meant) == 0 {
		if above := nearestSaved(running.dirs, running.dir); above != running.dir {
			say("the workspace is %s; its grants do not apply to what is started here", above)
			running.dir, running.named = above, above
		}
	}
	named, err := f.grants(running.dirs)
	switch {
	case err != nil:
		return err
	case f.list && len(named) > 0:
		return errors.New("--list takes no grant; give one or the other")
	case f.list, cmd.Flags().NFlag() == 0:
		return listGrants(running)
	case len(named) == 0:
		return errors.New("no grant is given; add --allow-host, --host-port, --publish, --read or --write, with its value")
	case f.remove:
		return revoke(cmd.Context(), running, named)
	}
	return allow(cmd.Context(), running, operator.GrantChange{Grants: named, Save: f.save})
}

// nearestSaved returns the closest directory of the project, at or above dir, for which grants are saved, or else dir.
func nearestSaved(dirs config.Dirs, dir string) string {
	for above := range upToProject(dir) {
		if saved, _ := grants.Saved(dirs, above); len(saved) > 0 { // the caller reads the file again, and reports a fault
			return above
		}
	}
	return dir
}

// grants reads the flags' values. A relative path is taken from the current directory.
func (f *allowFlags) grants(dirs config.Dirs) (list []grants.Grant, err error) {
	cwd, _ := os.Getwd() // without one, a relative path is refused
	for _, flag := range grants.Flags() {
		for _, value := range *f.values[flag] {
			if (flag == grants.Read || flag == grants.Write) && value != "" {
				value = dirs.Path(value, cwd)
			}
			grant, err := grants.New(flag, value)
			if err != nil {
				return nil, err
			}
			list = append(list, grant)
		}
	}
	return list, nil
}

func allow(ctx context.Context, running found, change operator.GrantChange) error {
	if len(running.meant) == 0 && change.Save {
		return withoutServer(running, (*engine.Engine).Allow, change)
	}
	if len(running.meant) == 0 {
		return fmt.Errorf("%s, or add --save to keep the grant for what starts there later", running.none())
	}
	server, err := running.one()
	if err != nil {
		return err
	}
	return showNotes(operator.Allow.Send(ctx, server.Address, change))
}

// revoke needs no choice among servers: what is taken back is taken from each that has it.
func revoke(ctx context.Context, running found, unwanted []grants.Grant) error {
	holders := slices.DeleteFunc(slices.Clone(running.meant), func(s operator.Server) bool { return len(heldBy(s, unwanted)) == 0 })
	var failures []error
	unheld := unwanted
	for _, server := range holders {
		held := heldBy(server, unwanted)
		failures = append(failures, showNotes(operator.Revoke.Send(ctx, server.Address, operator.GrantChange{Grants: held})))
		unheld = slices.DeleteFunc(slices.Clone(unheld), func(grant grants.Grant) bool { return slices.Contains(held, grant) })
	}
	change := operator.GrantChange{Grants: unheld}
	switch {
	case len(unheld) == 0:
	case len(running.meant) == 0:
		failures = append(failures, withoutServer(running, (*engine.Engine).Revoke, change))
	default: // it may be saved all the same, and otherwise the server says why it cannot be taken back
		failures = append(failures, showNotes(operator.Revoke.Send(ctx, running.meant[0].Address, change)))
	}
	return errors.Join(failures...)
}

func heldBy(server operator.Server, list []grants.Grant) (held []grants.Grant) {
	for _, granted := range server.Grants {
		if slices.Contains(list, granted.Grant) {
			held = append(held, granted.Grant)
		}
	}
	return held
}

// withoutServer changes only what is saved. It goes through an engine so that the change is checked and audited alike.
func withoutServer(running found, change func(*engine.Engine, engine.Allowing) ([]string, error), c operator.GrantChange) error {
	config, err := bulkhead.Options{Workspace: running.named, OneCommand: true}.EngineConfig()
	if err != nil {
		return err
	}
	e, err := engine.New(config)
	if err != nil {
		return err
	}
	defer e.Close()
	return showNotes(change(e, engine.Allowing{Grants: c.Grants, Save: c.Save, Via: operator.Via}))
}

func showNotes(notes []string, err error) error {
	for _, note := range notes {
		show("%s", note)
	}
	return err
}

func listGrants(running found) error {
	workspace := running.dir
	empty := true
	for _, server := range running.meant {
		workspace = server.Workspace
		if len(server.Grants) > 0 {
			show("%s", describeServer(server))
			empty = false
		}
		for _, grant := range server.Grants {
			show("  %s", grant.Grant)
		}
	}
	saved, err := grants.Saved(running.dirs, workspace)
	if len(saved) > 0 {
		show("saved for %s in %s", workspace, grants.Path(running.dirs))
		empty = false
	}
	for _, grant := range saved {
		show("  %s", grant)
	}
	if empty && err == nil {
		show("nothing is granted for %s beyond its profile and flags", workspace)
	}
	return err
}

func describeGrant(granted engine.Granted) string {
	if granted.Saved {
		return granted.String() + "  (saved)"
	}
	return granted.String()
}
