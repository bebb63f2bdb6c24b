// Package operator is the front end for the person who started a server: it answers `bulkhead status`, `viewer`,
// `approve`, `refuse` and `allow` over the channel. It translates, and holds no logic of its own.
//
// Start with Open. requests.go declares each request beside its handler, and find.go is the terminal's end.
package operator

import (
	"context"
	"log/slog"
	"time"

	"bulkhead/internal/channel"
	"bulkhead/internal/engine"
)

// Options say what a process offers besides its engine.
type Options struct {
	// Client, if set, returns the name of whoever sends the commands. It helps a person to tell servers apart.
	Client func() string
	// Handlers answer further requests.
	Handlers []channel.Handler
}

// Desk is where a person's requests arrive.
type Desk struct {
	engine  *engine.Engine
	options Options
	started time.Time
	viewer  *onDemandViewer
	server  *channel.Server // nil if there could be no socket
}

// Open lets a person reach an engine from another terminal, until Close. Commands run without the channel too, so a
// failure to open it is only logged.
func Open(ctx context.Context, e *engine.Engine, options Options) *Desk {
	d := &Desk{engine: e, options: options, started: time.Now(), viewer: newOnDemandViewer(ctx, e)}
	server, err := channel.Listen(e.Config().Dirs, append(d.handlers(), options.Handlers...)...)
	if err != nil {
		slog.Warn("`bulkhead status`, `allow`, `approve` and `viewer` cannot reach this server: " + err.Error())
		return d
	}
	d.server = server
	e.OperatorIsReachable()
	return d
}

// Close ends the channel and the viewer. The engine is closed afterwards.
func (d *Desk) Close() {
	if d.server != nil {
		d.server.Close()
	}
	d.viewer.close()
}
