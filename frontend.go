package bulkhead

import (
	"cmp"
	"context"

	"bulkhead/backends/all"
	"bulkhead/internal/config"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
)

// This file is for Bulkhead's own front ends. It names internal types, and can change in any release.

// EngineConfig returns the configuration that the options stand for. It is for Bulkhead's own servers.
func (o Options) EngineConfig() (engine.Config, error) {
	dirs, err := config.FindDirs()
	if err != nil {
		return engine.Config{}, err
	}
	settings, err := config.Load(dirs)
	if err != nil {
		return engine.Config{}, err
	}
	settings.CgroupParent = cmp.Or(o.CgroupParent, settings.CgroupParent)
	p, err := o.policy(dirs, settings)
	if err != nil {
		return engine.Config{}, err
	}
	available := all.Backends(all.Options{Images: dirs.Images(), Pull: o.Pull})
	return engine.Config{Policy: p, Dirs: dirs, Settings: settings, Backends: available, OneShot: o.OneCommand}, nil
}

// Console joins a command to a person's terminal, in place of its Stdin, Stdout and Stderr. It is for the bulkhead command.
type Console interface {
	// Connect completes the request, and returns the context that covers its start.
	Connect(ctx context.Context, e *engine.Engine, request *engine.Request) (context.Context, error)
	// Attend returns once the job has ended.
	Attend(ctx context.Context, job *jobs.Job)
}
