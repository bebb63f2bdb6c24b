// Package bulkhead runs commands in a sandbox, and returns a receipt of what was enforced.
//
// [Open] a sandbox, and run commands in it as you would with os/exec:
//
//	sandbox, err := bulkhead.Open(ctx, bulkhead.Options{Workspace: dir})
//	if err != nil {
//		return err
//	}
//	defer sandbox.Close()
//	out, err := sandbox.Command(ctx, "go", "test", "./...").CombinedOutput()
//
// A command that could not be confined as the profile requires does not run, and its error is a [*RefusedError]. One
// that ran and failed gives an [*ExitError]. Either way [Cmd.Receipt] says what was in force.
//
// # Your binary is the sandbox's init
//
// Nothing need be installed, and main need call nothing. Each sandbox starts your own binary again, which this package's
// initialisation turns into the sandbox's init before main is reached. Other packages may be initialised there first,
// before the process is confined, so their initialisers must not print to stdout or start lasting work.
package bulkhead

import (
	"context"
	"log/slog"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/tomlfile"
	"bulkhead/policy"
)

// Receipt records the isolation that was in force for one command, and how the command ended.
type Receipt = backends.Receipt

// Sandbox runs commands under one policy. They share its /tmp, its loopback and its background processes, unless the
// profile asks for a fresh sandbox each time. It is safe for concurrent use.
type Sandbox struct {
	engine *engine.Engine
}

// Open opens a sandbox, which the caller must close. ctx covers only the opening. If no backend on this host meets the
// profile, the error is a [*RefusedError].
//
// As with the bulkhead command, the user's config.toml applies, and commands are written to the user's audit log.
func Open(ctx context.Context, options Options) (*Sandbox, error) {
	config, err := options.EngineConfig()
	if err != nil {
		return nil, err
	}
	config.Settings.Jobs.IdleTimeout = &tomlfile.Duration{} // a program waits for its commands, however quiet they are
	config.Logger = slog.New(slog.DiscardHandler)           // the program has the receipts
	e, err := engine.New(config)
	if err != nil {
		return nil, err
	}
	if options.OneCommand {
		return &Sandbox{engine: e}, nil
	}
	if _, err := e.Info(ctx); err != nil {
		e.Close()
		return nil, newRefusedError(ctx, backends.AsRefusal(err), Receipt{})
	}
	return &Sandbox{engine: e}, nil
}

// Workspace returns the real path of the project's directory.
func (s *Sandbox) Workspace() string { return s.engine.Workspace() }

// Policy returns what the profile and the options allow.
func (s *Sandbox) Policy() policy.Policy { return s.engine.Policy() }

// Close ends every process in the sandbox, and returns once each command's end is recorded. It may be called again.
// The error is always nil.
func (s *Sandbox) Close() error {
	s.engine.Close()
	return nil
}
