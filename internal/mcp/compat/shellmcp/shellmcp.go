// Package shellmcp stands in for rikhoffbauer/shell-mcp-server.
package shellmcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	protocol "github.com/mark3labs/mcp-go/mcp"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/record"
	"bulkhead/policy"
)

// The original bounds neither time nor output. The operator's --timeout replaces this one.
const defaultTimeout, outputBytes = 10 * time.Minute, 1 << 20

// Set is the set of tools.
type Set struct{}

// Configure implements mcp.Set.
func (Set) Configure(c *engine.Config) error {
	compat.Retain(c, outputBytes)
	return nil
}

// Identity implements mcp.Set.
func (Set) Identity() mcp.Identity {
	return mcp.Identity{Name: "ShellCommandExecutor", Version: "1.0.0"}
}

// runner is all that this set calls of engine.Engine.
type runner interface {
	compat.Starter
	Policy() policy.Policy
}

type arguments struct {
	Command string            `json:"command" required:"true" doc:"Text for /bin/sh -c."`
	Cwd     string            `json:"cwd" doc:"Where it starts; the workspace by default."`
	Env     map[string]string `json:"env" doc:"Variables for this command."`
}

type result struct {
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	compat.Remarks
}

func (r result) wrap() *mcp.Result { return mcp.Text(compat.JSON(r, ""), r) }

// Register implements mcp.Set.
func (Set) Register(_ context.Context, s *mcp.Server) error {
	var commands runner = s.Engine
	tool := mcp.Tool{Name: "run_shell_command", Lenient: true, Fail: fail,
		Description: "Run a shell command to its end, and return its exit code and output. Nothing carries over to the next call."}
	mcp.Add(s, tool, func(ctx context.Context, call *mcp.Call, a arguments) (*mcp.Result, error) {
		env, err := compat.Variables("env", a.Env)
		if err != nil {
			return nil, err
		}
		request := engine.Request{Command: a.Command, Shell: "/bin/sh", Cwd: a.Cwd, Env: env, Caller: call.Caller(ctx)}
		if commands.Policy().Timeout == 0 {
			request.Timeout = defaultTimeout
		}
		ran, err := compat.Run(ctx, commands, s.Engine.History, request, compat.Bound{Bytes: outputBytes})
		if err != nil {
			return nil, err
		}
		return compat.Stamp(resultOf(ran).wrap(), ran.Receipt), nil
	})
	return nil
}

func resultOf(ran compat.Collected) result {
	r := result{ExitCode: -1, Stdout: strings.TrimSuffix(ran.Stdout, "\n"), Stderr: strings.TrimSuffix(ran.Stderr, "\n"), Remarks: compat.RemarksOf(ran.Receipt)}
	if o := ran.Receipt.Outcome; o.Signal == "" && o.ExitCode != nil {
		r.ExitCode = *o.ExitCode
	}
	for i, stream := range []string{record.Stdout, record.Stderr} {
		if ran.Omitted[i] > 0 {
			r.Notices = append(slices.Clip(r.Notices), fmt.Sprintf("the last %d bytes of %s are left out; send large output to a file", ran.Omitted[i], stream))
		}
	}
	return r
}

// fail gives a command that could not start the shape of one that did. Only the policy's refusals count as errors.
func fail(err error) (*mcp.Result, error) {
	if bad, ok := errors.AsType[*mcp.BadArgument](err); ok {
		return nil, mcp.ProtocolError(protocol.INVALID_PARAMS, "Invalid arguments for tool run_shell_command: "+bad.Error(), nil)
	}
	refusal := backends.AsRefusal(err)
	out := result{ExitCode: -1, Stderr: refusal.Error()}.wrap()
	out.IsError = !slices.Contains([]string{"bad_cwd", "not_found", "not_executable"}, refusal.Code)
	return out, nil
}
