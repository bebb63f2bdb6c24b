// Package hook holds a client's own tools to the policy. A client that `bulkhead setup` has enclosed runs `bulkhead hook`
// before each call, and obeys the answer.
//
// Start with Hook.Answer. clients.go says what each client's tools do, and access.go judges one path.
package hook

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"bulkhead/internal/engine"
)

// Hook answers for one client and one server.
type Hook struct {
	// Client is a name that `bulkhead setup` takes, and Server is what that client calls Bulkhead.
	Client, Server string
	// Configure returns the server's configuration, for a client that has this project open.
	Configure func(project string) (engine.Config, error)
}

// call is what a client says of a tool that it is about to use.
type call struct {
	Tool       string   `json:"tool_name"`
	Input      any      `json:"tool_input"`
	Dir        string   `json:"cwd"`
	Roots      []string `json:"workspace_roots"`
	Transcript string   `json:"transcript_path"`
	// Worktree is sent by opencode, which takes a mention of a file from there.
	Worktree string `json:"worktree"`
	// CursorVersion is sent by Cursor, which also runs the hooks that it finds in Claude Code's settings.
	CursorVersion string `json:"cursor_version"`
}

const (
	// maxCall allows for a tool that writes a large file.
	maxCall = 64 << 20
	// patience is shorter than any client's. A client that gives up on a hook goes on with the call.
	patience = 20 * time.Second
)

// Answer reads one call, and writes the decision in the client's own form. Whatever cannot be judged is refused.
func (h Hook) Answer(in io.Reader, out io.Writer) error {
	client, known := clients[h.Client]
	if !known {
		return fmt.Errorf("there is no hook for %q; `bulkhead setup` writes this command for each client that has one", h.Client)
	}
	decided := make(chan error, 1)
	go func() { decided <- h.decide(client, in) }()
	var refusal error
	select {
	case refusal = <-decided:
	case <-time.After(patience):
		refusal = errors.New("the check took too long")
	}
	if refusal == nil {
		return json.NewEncoder(out).Encode(client.allow)
	}
	return json.NewEncoder(out).Encode(client.deny(fmt.Sprintf("Bulkhead refused this call: %.2000s.", refusal)))
}

// decide returns why a call is refused, or nil.
func (h Hook) decide(client client, in io.Reader) error {
	var c call
	if err := json.NewDecoder(io.LimitReader(in, maxCall)).Decode(&c); err != nil {
		return fmt.Errorf("it is not JSON of at most %d MiB: %w", maxCall>>20, err)
	}
	if c.Tool == "" {
		return errors.New("it names no tool")
	}
	if c.CursorVersion != "" && h.Client != "cursor" {
		return nil
	}
	switch kind := client.kindOf(c); kind {
	case harmless:
		return nil
	case runs:
		return fmt.Errorf("%s runs commands outside the sandbox. %s", c.Tool, h.useExec())
	default:
		accesses, err := accessesOf(c, kind)
		if err != nil || len(accesses) == 0 {
			return err
		}
		return h.check(client, c, accesses)
	}
}

func (h Hook) useExec() string {
	return fmt.Sprintf("Use a command instead, with the exec tool of the %s server", h.Server)
}

// check judges by the flags and the saved grants, so that it needs no server. Only before it refuses does it ask the
// client's server what a person has allowed since.
func (h Hook) check(client client, c call, accesses []access) error {
	project := client.project(c)
	config, err := h.Configure(project)
	if err != nil {
		return err
	}
	g := gate{dirs: config.Dirs, dir: cmp.Or(c.Dir, project), places: client.places(c, config.Dirs.Home), useExec: h.useExec()}
	if g.setup, err = engine.Fit(config); err != nil {
		return err
	}
	refusal := g.check(accesses)
	if refusal == nil {
		return nil
	}
	live := liveGrants(config.Dirs, g.setup.Policy.Workspace)
	if len(live) == 0 {
		return refusal
	}
	if g.setup, err = engine.Fit(config, live...); err != nil {
		return err
	}
	return g.check(accesses)
}
