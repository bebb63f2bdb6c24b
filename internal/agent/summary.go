package agent

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"bulkhead/internal/changes"
	"bulkhead/internal/grants"
	"bulkhead/internal/shell"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/policy"
)

// mostListed keeps the summary to a few lines.
const mostListed = 5

// Summary says, once the job has ended, what changed, what was denied, and how to undo or go on. invocation is the command
// line that started the agent, less the client's own arguments.
func (a *Agent) Summary(ctx context.Context, invocation []string) []string {
	lines := a.describeChanges(ctx)
	if edited := a.editedSettings(); len(edited) > 0 {
		lines = append(lines, fmt.Sprintf("%s changed in the sandbox only; the copy is under %s", some(edited), a.prepared.home.root.Name()))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, denial := range a.denied[:min(len(a.denied), mostListed)] {
		denial.Allow = strings.Replace(denial.Allow, grants.Command+" ", grants.SaveCommand+" ", 1) // nothing is running now
		lines = append(lines, "denied "+denial.String())
	}
	if more := len(a.denied) - mostListed; more > 0 {
		lines = append(lines, fmt.Sprintf("%d more were denied", more))
	}
	if invocation == nil {
		return lines
	}
	for _, granted := range a.engine.Grants() {
		if !granted.Saved {
			invocation = append(invocation, "--"+string(granted.Flag), granted.Value)
		}
	}
	return append(lines, "to go on: "+shell.Join(slices.Concat(invocation, []string{"--"}, a.prepared.client.resume)))
}

func (a *Agent) describeChanges(ctx context.Context) []string {
	switch p := a.engine.Policy(); {
	case p.Access == policy.Review:
		return []string{"changes are held for review; `bulkhead changes list` shows them"}
	case p.Access != policy.ReadWrite || !p.Undo:
		return nil
	}
	own, err := a.engine.Changes.JobChanges(ctx, tracking.Selection{Job: a.job.ID})
	if err != nil {
		return []string{"what changed is not known: " + err.Error()}
	}
	between := a.changesBetweenCalls(ctx)
	if len(own)+len(between) == 0 {
		return []string{a.Name() + " changed nothing"}
	}
	var lines []string
	if len(own) > 0 {
		lines = append(lines, a.Name()+" changed "+somePaths(own),
			fmt.Sprintf("`bulkhead undo %s` takes it all back, and `bulkhead undo --list` shows each step", a.job.ID))
	}
	if len(between) > 0 {
		lines = append(lines, "between its calls you, a hook or a background process changed "+somePaths(between)+
			"; `bulkhead undo --list` has those apart")
	}
	return lines
}

// changesBetweenCalls returns what changed while the agent was at rest. That may be its doing too, so it is not passed over.
func (a *Agent) changesBetweenCalls(ctx context.Context) (between []changes.Change) {
	const mostSteps = 1000
	steps, _, _ := a.engine.Changes.Undoable(ctx, mostSteps) // the same checkpoints have just been read
	for _, step := range steps {
		if step.Parent == a.job.ID && step.Origin == undo.Between {
			between = append(between, step.Changes...)
		}
	}
	// Clients and editors refresh git's index, and keep notes beside it.
	return slices.DeleteFunc(between, func(c changes.Change) bool { return c.InGit() && !strings.Contains(c.Path, "/refs/") })
}

func somePaths(list []changes.Change) string {
	var names []string
	for _, change := range list {
		if !change.InGit() {
			names = append(names, changes.Quote(change.Path))
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if slices.ContainsFunc(list, changes.Change.InGit) {
		names = slices.Insert(names, min(len(names), mostListed-1), "the repository")
	}
	return some(names)
}

// editedSettings lists the settings and instructions that the agent has changed in the private home.
func (a *Agent) editedSettings() (names []string) {
	root, err := os.OpenRoot(a.prepared.home.root.Name())
	if err != nil {
		return nil
	}
	defer root.Close()
	for _, name := range a.prepared.home.watched {
		if !sameSettings(name, a.watched[name], readIn(root, name)) {
			names = append(names, "~/"+name)
		}
	}
	return names
}

// sameSettings sees past the layout, and past what a client notes by itself: its schema, and the tips that it has shown.
func sameSettings(name, before, after string) bool {
	was, wasErr := formatOf(name).parse(before)
	is, isErr := formatOf(name).parse(after)
	for _, key := range []string{"$schema", "notice", "tui"} {
		delete(was, key)
		delete(is, key)
	}
	return before == after || wasErr == nil && isErr == nil && reflect.DeepEqual(was, is)
}

func some(names []string) string {
	if len(names) > mostListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostListed], ", "), len(names)-mostListed)
	}
	return strings.Join(names, ", ")
}
