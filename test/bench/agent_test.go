package bench

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"bulkhead/test/harness"
)

// standIn takes the place of Claude Code, whose own start would only add noise. It says when it has started, and then runs
// both hooks of a tool call for each line that it reads, each through a shell as a client does. Its
// second argument is Bulkhead.
const standIn = `#!/bin/bash
echo started
while read -r tool; do
	for event in before after; do sh -c "$2 __agent $event" <<< "$tool" > /dev/null || exit; done
	echo done
done
`

// usedClaude gives a home the settings, conversations and skills of some months.
func usedClaude(f *harness.Fixture) {
	var projects []string
	for i := range 200 {
		projects = append(projects, fmt.Sprintf(`"/projects/%d": {"allowedTools": [%s""]}`, i, strings.Repeat(`"Bash(make test)", `, 50)))
		f.Write(fmt.Sprintf("%s/.claude/projects/%s/%d.jsonl", f.Home, strings.ReplaceAll(f.Workspace, "/", "-"), i), strings.Repeat("{}\n", 30_000))
		f.Write(fmt.Sprintf("%s/.claude/skills/%d/SKILL.md", f.Home, i%20), "text")
	}
	f.Write(f.Home+"/.claude.json", `{"projects": {`+strings.Join(projects, ",")+"}}")
	f.Write(f.Home+"/bin/claude", standIn)
	f.Env = append(f.Env, "PATH="+f.Home+"/bin:/usr/bin:/bin", "ANTHROPIC_API_KEY=dummy-model-key")
}

func BenchmarkAgent(b *testing.B) {
	measureAgent(b, 1000, "1,000")
	measureAgent(b, 10_000, "10,000")
}

func measureAgent(b *testing.B, files int, spelled string) {
	f := repository(b, files)
	usedClaude(f)
	// session returns how long the client took to start, and then calls use with a way to make one tool call.
	session := func(use func(call func()), argv ...string) time.Duration {
		cmd := f.Program(argv[0], argv[1:]...)
		input, err := cmd.StdinPipe()
		f.Must(err)
		pipe, err := cmd.StdoutPipe()
		f.Must(err)
		output := bufio.NewReader(pipe)
		await := func() {
			_, err := output.ReadString('\n')
			f.Must(err)
		}
		took := timeOf(func() {
			f.Must(cmd.Start())
			await()
		})
		use(func() {
			fmt.Fprintf(input, `{"cwd": %q, "tool_name": "Bash", "tool_input": {"command": "true"}}`+"\n", f.Workspace)
			await()
		})
		f.Must(input.Close())
		f.Must(cmd.Wait())
		return took
	}
	inside := []string{harness.Binary(b), "agent", "claude", "--", harness.Binary(b)}
	idle := func(func()) {}
	took := mediansOf(7, 1, func() time.Duration { return session(idle, inside...) }, func() time.Duration { return session(idle, f.Home+"/bin/claude") })
	brief := func(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
	report(b, "what `agent` adds to a client's start, in "+spelled+" files", brief(took[0]), brief(took[1]), (took[0]-took[1]).Seconds()*1000, "ms", 100)
	session(func(call func()) {
		both := medians(10, 10, call)[0]
		report(b, "both of `agent`'s hooks around a tool call, in "+spelled+" files", brief(both), "", both.Seconds()*1000, "ms", 10)
	}, inside...)
}
