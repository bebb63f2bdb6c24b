package operator

import (
	"context"
	"os"
	"time"

	"bulkhead/internal/authorize"
	"bulkhead/internal/channel"
	"bulkhead/internal/engine"
	"bulkhead/internal/grants"
)

// The requests that every server answers.
var (
	GetStatus  = channel.Request[struct{}, Status]{Name: "status"}
	OpenViewer = channel.Request[ViewerWish, ViewerLinks]{Name: "viewer"}
	Decide     = channel.Request[Decision, struct{}]{Name: "decide"}
	// Allow and Revoke reply with sentences for the person.
	Allow  = channel.Request[GrantChange, []string]{Name: "allow"}
	Revoke = channel.Request[GrantChange, []string]{Name: "revoke"}
)

func (d *Desk) handlers() []channel.Handler {
	return []channel.Handler{
		GetStatus.Handler(d.status),
		OpenViewer.Handler(d.openViewer),
		Decide.Handler(d.decide),
		Allow.Handler(d.allow),
		Revoke.Handler(d.revoke),
	}
}

// Via is how the audit log and receipts name this front end.
const Via = "cli"

// Status describes a server. It is also what `bulkhead status --json` prints.
type Status struct {
	PID       int       `json:"pid"`
	Client    string    `json:"client,omitempty"`
	Started   time.Time `json:"started_at"`
	Workspace string    `json:"workspace"`
	Profile   string    `json:"profile"`
	// Problems are what keeps commands from running, or a port from being published.
	Problems  []string             `json:"problems"`
	Jobs      []Job                `json:"jobs"`
	Questions []authorize.Question `json:"questions"`
	Grants    []engine.Granted     `json:"grants"`
}

// Job is a job that is running.
type Job struct {
	ID      string    `json:"id"`
	Command string    `json:"command"`
	Started time.Time `json:"started_at"`
}

func (d *Desk) status(context.Context, struct{}) (Status, error) {
	e := d.engine
	status := Status{
		PID: os.Getpid(), Started: d.started, Workspace: e.Workspace(), Profile: e.Policy().Profile,
		Problems: e.Problems(), Jobs: []Job{}, Grants: e.Grants(),
	}
	if d.options.Client != nil {
		status.Client = d.options.Client()
	}
	for _, receipt := range e.Running() {
		status.Jobs = append(status.Jobs, Job{ID: receipt.ID, Command: e.Log.Redact(receipt.Command), Started: receipt.Started})
	}
	status.Questions, _ = e.Questions.List()
	return status, nil
}

// ViewerWish says which links to the viewer are wanted.
type ViewerWish struct {
	Ticket bool `json:"ticket"`
}

// ViewerLinks lead to a server's viewer, with the right to control it. Ticket works once, and holds no token.
type ViewerLinks struct {
	Link   string `json:"link"`
	Ticket string `json:"ticket,omitempty"`
}

func (d *Desk) openViewer(_ context.Context, wish ViewerWish) (links ViewerLinks, err error) {
	links.Link, err = d.StartViewer(anyLoopbackPort)
	if err == nil && wish.Ticket {
		links.Ticket, err = d.viewer.newTicket(links.Link)
	}
	return links, err
}

// Decision answers a question.
type Decision struct {
	Ref      string `json:"ref"`
	Approved bool   `json:"approved"`
	Lasting  bool   `json:"lasting"`
}

func (d *Desk) decide(_ context.Context, decision Decision) (struct{}, error) {
	answer := authorize.Answer{Approved: decision.Approved, Lasting: decision.Lasting, Via: Via}
	return struct{}{}, d.engine.Questions.Decide(decision.Ref, answer)
}

// GrantChange names grants to make or to take back.
type GrantChange struct {
	Grants []grants.Grant `json:"grants"`
	Save   bool           `json:"save"`
}

func (d *Desk) allow(_ context.Context, change GrantChange) ([]string, error) {
	return d.engine.Allow(engine.Allowing{Grants: change.Grants, Save: change.Save, Via: Via})
}

func (d *Desk) revoke(_ context.Context, change GrantChange) ([]string, error) {
	return d.engine.Revoke(engine.Allowing{Grants: change.Grants, Via: Via})
}
