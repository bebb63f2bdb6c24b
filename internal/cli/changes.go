package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/guard/held"
	"bulkhead/internal/mounts"
	"bulkhead/internal/tracking"
)

func changesCommand() *cobra.Command {
	cmd := group("changes", "List, show, merge, apply or discard pending changes, or show those of a job")
	flags := addPolicyFlags(cmd, cmd.PersistentFlags())
	var job string
	var asJSON, unmasked bool
	add := func(name, short string, do func(ctx context.Context, e *engine.Engine, paths []string) error) *cobra.Command {
		settles := name == "apply" || name == "merge" || name == "discard"
		sub := &cobra.Command{Use: name + " [PATH...]", Short: short, RunE: func(cmd *cobra.Command, paths []string) (err error) {
			if !settles && job == "" && len(paths) > 0 && isJobID(paths[0]) && cmd.ArgsLenAtDash() != 0 {
				job, paths = paths[0], paths[1:]
			}
			var e *engine.Engine
			var typedIn string
			if job != "" {
				e, typedIn, err = checkpointed(cmd.Context(), flags, asked{job: job})
			} else {
				e, err = holder(flags, settles && len(paths) == 0)
			}
			if err != nil {
				return err
			}
			defer e.Close()
			if paths, err = absolutePaths(e, typedIn, paths); err != nil {
				return err
			}
			return do(cmd.Context(), e, paths)
		}}
		if !settles {
			sub.Flags().StringVar(&job, "job", "", "what this `JOB` changed in the workspace, in place of what is pending")
		}
		cmd.AddCommand(sub)
		return sub
	}
	add("list", "List the pending changes", func(ctx context.Context, e *engine.Engine, paths []string) error {
		return printList(ctx, e, tracking.Selection{Job: job, Paths: paths}, asJSON)
	}).Flags().BoolVar(&asJSON, "json", false, "print JSON")
	add("diff", "Print them as a patch that git apply takes", func(ctx context.Context, e *engine.Engine, paths []string) error {
		return printDiff(ctx, e, tracking.Selection{Job: job, Paths: paths}, unmasked)
	}).Flags().BoolVar(&unmasked, "unmasked", false, "show the values of .env files, as a patch that is to be applied needs")
	add("merge", "Merge those that conflict with the host's edits, and leave them pending", merge)
	add("apply", "Land them in the workspace", apply)
	add("discard", "Drop them", func(_ context.Context, e *engine.Engine, paths []string) error {
		return e.Changes.Discard("terminal", paths...)
	})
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

// printList lists a job's changes, or with no job the pending ones.
func printList(ctx context.Context, e *engine.Engine, chosen tracking.Selection, asJSON bool) (err error) {
	var list []changes.Change
	if chosen.Job != "" {
		list, err = e.Changes.JobChanges(ctx, chosen)
	} else {
		list, err = e.Changes.Pending(chosen.Paths...)
	}
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(append([]changes.Change{}, list...))
	}
	for _, change := range list {
		fmt.Println(change)
	}
	return nil
}

func printDiff(ctx context.Context, e *engine.Engine, chosen tracking.Selection, unmasked bool) error {
	exact := func(w io.Writer) error {
		if chosen.Job != "" {
			return e.Changes.ExactJobDiff(ctx, w, chosen)
		}
		return e.Changes.ExactDiff(w, chosen.Paths...)
	}
	write := func(w io.Writer) error {
		if unmasked {
			return exact(w)
		}
		masked, err := e.Changes.Masked(w, exact)
		if len(masked) > 0 {
			say("values from .env files are masked, so do not apply this patch; --unmasked gives the exact one")
		}
		return err
	}
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return write(os.Stdout)
	}
	coloured := changes.Colour(os.Stdout)
	return errors.Join(write(coloured), coloured.Close())
}

func apply(_ context.Context, e *engine.Engine, paths []string) error {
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
	fmt.Printf("applied %s\n", changes.Count(len(result.Applied)))
	return nil
}

func merge(_ context.Context, e *engine.Engine, paths []string) error {
	results, err := e.Changes.Merge("terminal", paths...)
	for _, result := range results {
		fmt.Println(result)
	}
	switch {
	case err != nil:
		return err
	case len(results) == 0:
		fmt.Println("nothing conflicts")
	case slices.ContainsFunc(results, func(m changes.Merged) bool { return m.Unresolved }):
		return &status{exitNo, errors.New("some conflicts need your choice; `bulkhead changes diff` shows what is pending now")}
	default:
		say("read the result with `bulkhead changes diff`, and land it with `bulkhead changes apply`")
	}
	return nil
}
