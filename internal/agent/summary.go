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
	if a.engine.Policy().Access == policy.Review {
		return []string{"changes are held for review; `bulkhead changes list` shows them"}
	}
	if !a.engine.Policy().Undo {
		return nil
	}
	list, err := a.engine.Changes.JobChanges(ctx, tracking.Selection{Job: a.job.ID})
	if err != nil {
		return []string{"what changed is not known: " + err.Error()}
	}
	if len(list) == 0 {
		return []string{a.Name() + " changed nothing"}
	}
	var names []string
	for _, change := range list {
		if !change.InGit() {
			names = append(names, changes.Quote(change.Path))
		}
	}
	if len(names) < len(list) {
		names = slices.Insert(names, min(len(names), mostListed-1), "the repository")
	}
	return []string{
		a.Name() + " changed " + some(names),
		fmt.Sprintf("`bulkhead undo %s` takes it all back, and `bulkhead undo --list` shows each step", a.job.ID),
	}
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

// sameSettings sees past the layout, and past the name of its schema, which a client adds by itself.
func sameSettings(name, before, after string) bool {
	was, wasErr := formatOf(name).parse(before)
	is, isErr := formatOf(name).parse(after)
	delete(was, "$schema")
	delete(is, "$schema")
	return before == after || wasErr == nil && isErr == nil && reflect.DeepEqual(was, is)
}

func some(names []string) string {
	if len(names) > mostListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:mostListed], ", "), len(names)-mostListed)
	}
	return strings.Join(names, ", ")
}
