package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bulkhead/backends"
	"bulkhead/internal/changes"
	"bulkhead/internal/engine"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// shownChanges is how many of a job's changes are printed. `changes list --job` has them all.
const shownChanges = 10

type undoFlags struct {
	since               string
	list, force, asJSON bool
	limit               int
}

func undoCommand() *cobra.Command {
	var f undoFlags
	cmd := &cobra.Command{
		Use:   "undo [JOB] [PATH...]",
		Short: "Take back what a command did to the workspace",
		Long: "Take back the last command that changed the workspace, or the job that is named. Paths narrow it.\n" +
			"An undo counts as a command, so a second one reverses the first; --since goes further back.\n" +
			"If a file has changed again since, that is a conflict: nothing is changed, and the exit status is 1.",
		Example: "  bulkhead undo\n  bulkhead undo --list\n  bulkhead undo 3fa9c1 src/main.go\n  bulkhead undo --since 3fa9c1",
	}
	cmd.Flags().BoolVar(&f.list, "list", false, "list the jobs that changed something, newest first")
	cmd.Flags().StringVar(&f.since, "since", "", "take back this `JOB` and all later ones")
	cmd.Flags().BoolVar(&f.force, "force", false, "overwrite what has changed since; undoing the undo brings that back")
	cmd.Flags().IntVar(&f.limit, "limit", 50, "with --list, show at most `N` jobs")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	flags := addPolicyFlags(cmd, cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.list && (len(args) > 0 || f.since != "" || f.force) || f.limit < 1 {
			return errors.New("--list takes only --json and a --limit above zero; `bulkhead changes list --job JOB` shows one job")
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		mayNameJob := len(args) > 0 && f.since == "" && cmd.ArgsLenAtDash() != 0
		what := asked{job: f.since, paths: args, list: f.list, since: f.since != ""}
		if mayNameJob {
			what.job = args[0]
		}
		e, typedIn, err := checkpointed(ctx, flags, what)
		if err != nil {
			return err
		}
		defer e.Close()
		if f.list {
			return listUndoable(ctx, e, f)
		}
		selection := tracking.Selection{Job: f.since, Since: f.since != ""}
		if mayNameJob && namesJob(ctx, e, args[0]) {
			selection.Job, args = args[0], args[1:]
		}
		if selection.Paths, err = absolutePaths(e, typedIn, args); err != nil {
			return err
		}
		return runUndo(ctx, e, selection, f)
	}
	return cmd
}

func isJobID(word string) bool {
	const length = 12
	return len(word) == length && strings.Trim(word, "0123456789abcdef") == ""
}

// namesJob tells a job from a path. What has the form of a whole id is taken for one, so that a mistake in it is named.
func namesJob(ctx context.Context, e *engine.Engine, word string) bool {
	return isJobID(word) || word != "" && !strings.Contains(word, "/") && e.Changes.KnowsJob(ctx, word)
}

// absolutePaths takes paths as a person typed them. typedIn, if set, is the directory that they start from.
func absolutePaths(e *engine.Engine, typedIn string, paths []string) (absolute []string, err error) {
	for _, path := range paths {
		if path == "" {
			return nil, errors.New("a path is empty; leave it out to choose everything")
		}
		path = e.Config().Dirs.Path(path, cmp.Or(typedIn, workspace.StartingDir(e.Workspace()), e.Workspace()))
		if typedIn != "" && policy.Beneath(path, typedIn) { // the workspace may have been found below it
			path = narrowTo(e.Workspace(), path)
		}
		absolute = append(absolute, path)
	}
	return absolute, nil
}

func runUndo(ctx context.Context, e *engine.Engine, selection tracking.Selection, f undoFlags) error {
	result, err := e.Changes.Undo(ctx, "terminal", selection, f.force)
	refusal, _ := errors.AsType[*backends.Refusal](err)
	switch {
	case refusal != nil && (refusal.Code == "conflict" || refusal.Code == "nothing_to_undo"):
		return &status{exitNo, err}
	case errors.Is(err, context.Canceled):
		return errors.New("the undo was interrupted; run the same command again to finish it")
	case err != nil:
		return err
	case f.asJSON:
		return printJSON(result)
	}
	for _, job := range result.Jobs {
		fmt.Printf("undoing %s  %s\n", job.ID, describeJob(job))
	}
	printChanges(result.Changes)
	for _, note := range result.Notes {
		say("%s", note)
	}
	for _, left := range result.Left {
		say("%s was not undone: %s", changes.Quote(left.Path), left.Reason)
	}
	switch {
	case result.ID != "":
		fmt.Printf("made %s; `bulkhead undo %s` reverses that\n", changes.Count(len(result.Changes)), result.ID)
	case len(result.Left) > 0:
		return &status{exitNo, errors.New("nothing could be undone")}
	default:
		fmt.Println("nothing to change: the workspace already has none of it")
	}
	return nil
}

func listUndoable(ctx context.Context, e *engine.Engine, f undoFlags) error {
	list, total, err := e.Changes.Undoable(ctx, f.limit)
	if err != nil {
		return err
	}
	if f.asJSON {
		return printJSON(append([]undo.Listed{}, list...))
	}
	for _, job := range list {
		fmt.Printf("%s  %s  %s\n", job.ID, job.Started.Local().Format(time.DateTime), describeJob(job.Job))
		printChanges(job.Changes)
	}
	if total == 0 {
		say("%v", undo.ErrNothing)
	} else if total > len(list) {
		say("%d older jobs are not shown; raise --limit", total-len(list))
	}
	return nil
}

func describeJob(job undo.Job) string {
	text := printable(job.Command)
	switch {
	case job.Origin == undo.Between:
		return "(between commands: you, or a background process)"
	case job.Running:
		return text + "  (running)"
	case job.Interrupted:
		return text + "  (interrupted)"
	}
	return text
}

func printChanges(list []changes.Change) {
	shown, others, inGit := 0, 0, 0
	for _, change := range list {
		switch {
		case change.InGit():
			inGit++
		case shown < shownChanges:
			fmt.Println(" ", change)
			shown++
		default:
			others++
		}
	}
	if others > 0 {
		fmt.Printf("  and %d more\n", others)
	}
	if inGit > 0 {
		fmt.Printf("  %d of git's own files in .git\n", inGit)
	}
}

// showCheckpointProgress draws one line on a terminal while a checkpoint takes long, and wipes it at the end.
func showCheckpointProgress(e *engine.Engine) {
	const after, every = 400 * time.Millisecond, 100 * time.Millisecond
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	var next time.Time
	drawn := false
	e.Changes.ShowProgress(func(done, total int64) {
		switch now := time.Now(); {
		case done >= total:
			if drawn {
				fmt.Fprint(os.Stderr, "\r\x1b[K")
			}
			next, drawn = time.Time{}, false
		case next.IsZero():
			next = now.Add(after)
		case now.After(next):
			fmt.Fprintf(os.Stderr, "\rbulkhead: taking a checkpoint for undo: %s of %s\x1b[K", roughSize(done), roughSize(total))
			next, drawn = now.Add(every), true
		}
	})
}
