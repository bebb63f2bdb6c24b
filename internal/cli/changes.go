package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/mounts"
)

func changesCommand() *cobra.Command {
	cmd := group("changes", "List, show, apply or discard the changes that are held for review")
	flags := addPolicyFlags(cmd, cmd.PersistentFlags())
	add := func(name, short string, do func(e *engine.Engine, paths []string) error) *cobra.Command {
		sub := &cobra.Command{Use: name + " [PATH...]", Short: short, RunE: func(_ *cobra.Command, paths []string) error {
			e, err := holder(flags, len(paths) == 0 && (name == "apply" || name == "discard"))
			if err != nil {
				return err
			}
			defer e.Close()
			for i, path := range paths {
				if path == "" {
					return errors.New("a path is empty; leave it out to choose everything")
				}
				paths[i] = e.Config().Dirs.Path(path, cmp.Or(startingDir(e.Workspace()), e.Workspace()))
			}
			return do(e, paths)
		}}
		cmd.AddCommand(sub)
		return sub
	}
	var asJSON bool
	add("list", "List the pending changes", func(e *engine.Engine, paths []string) error {
		list, err := e.Changes.Pending(paths...)
		if err != nil {
			return err
		} else if asJSON {
			return printJSON(append([]changes.Change{}, list...))
		}
		for _, change := range list {
			fmt.Println(change)
		}
		return nil
	}).Flags().BoolVar(&asJSON, "json", false, "print JSON")
	add("diff", "Print them as a patch that git apply takes", printDiff)
	add("apply", "Land them in the workspace", apply)
	add("discard", "Drop them", func(e *engine.Engine, paths []string) error { return e.Changes.Discard("terminal", paths...) })
	return cmd
}

// holder returns the engine of the workspace that is set, or else of the nearest one at or above the current directory that
// has pending changes. One that lies above may be another project's, so it takes more than a guess to settle all of those.
func holder(flags *policyFlags, settlesAll bool) (*engine.Engine, error) {
	c, err := flags.config()
	if err != nil {
		return nil, err
	}
	if cwd, _ := os.Getwd(); c.Policy.Workspace == "" {
		// Both lie at or above the directory, so the longer is the nearer, and it sorts last.
		if above := max(changes.Nearest(c.Dirs.State, cwd), held.Nearest(c.Dirs.State, cwd)); above != "" && above != mounts.RealPath(cwd) {
			if settlesAll {
				return nil, fmt.Errorf("the pending changes are those of %s, above this directory; name paths, such as ., or give that as --workspace", above)
			}
			say("the workspace is %s", above)
			c.Policy.Workspace = above
		}
	}
	c.OneShot = true
	return engine.New(c)
}

func printDiff(e *engine.Engine, paths []string) error {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return e.Changes.Diff(os.Stdout, paths...)
	}
	coloured := changes.Colour(os.Stdout)
	return errors.Join(e.Changes.Diff(coloured, paths...), coloured.Close())
}

func apply(e *engine.Engine, paths []string) error {
	result, err := e.Changes.Apply("terminal", paths...)
	if _, conflict := errors.AsType[*changes.ConflictError](err); conflict {
		return &status{exitNo, err}
	} else if err != nil {
		return err
	}
	for _, path := range result.Stripped {
		say("%s landed without its setuid or setgid bit", changes.Quote(path))
	}
	for _, change := range result.Held {
		say("%s stays pending: %s", changes.Quote(change.Path), change.Protected)
	}
	fmt.Printf("applied %d changes\n", len(result.Applied))
	return nil
}
