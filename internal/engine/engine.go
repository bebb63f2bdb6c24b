// Package engine is the one way that every command takes, whichever front end it came from. It holds the order of the
// steps, and leaves each step to a package of its own:
//
//	authorize -> sandbox -> shell -> jobs -> record
//
// Start with Engine.Start in start.go, and go on to finish.go.
package engine

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/config"
	"bulkhead/internal/credentials"
	"bulkhead/internal/mounts"
	"bulkhead/internal/record"
	"bulkhead/internal/sandbox"
	"bulkhead/internal/shell"
	"bulkhead/internal/tomlfile"
	"bulkhead/internal/tracking"
	"bulkhead/internal/undo"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// Defaults for the settings under [jobs].
const (
	DefaultMaxJobs = 64
	DefaultIdle    = 2 * time.Hour
)

// Config is what the operator has decided.
type Config struct {
	// Policy is the ceiling, as the profile and flags give it. An empty Workspace means the current directory.
	Policy   policy.Policy
	Dirs     config.Dirs
	Backends []backends.Backend // in order of preference
	// Settings give the limits on jobs, the cgroup parent, and how auditing and alerts work.
	Settings config.File
	// Records is the directory for history, output, the audit log and alerts. Empty means Dirs.State. No sandbox may reach it.
	Records string
	// AuditDir, if set, takes the audit log out of Records. It is hidden from commands.
	AuditDir string
	// User is who the audit log says sent the commands. Empty means the user that Bulkhead runs as.
	User string
	// Tenant means that callers must not learn which files exist outside their grants.
	Tenant bool
	// Attester names this server in the receipts that it gives to other machines.
	Attester string
	// CredentialSources, by variable, fetch the values of credentials in place of what the policy names.
	CredentialSources map[string]credentials.Source
	// Resident, if set, means that the one command is an agent. It is not judged itself, and never idle. See resident.go.
	Resident *sandbox.Resident
	// OneShot means that there will be one command. Its sandbox ends with it, nothing is prestarted, no history is kept,
	// and output goes only to the request's writers.
	OneShot bool
	// Logger hears of each command's start and end. Nil means the default logger.
	Logger *slog.Logger
}

// Engine runs commands. It is safe for concurrent use, and so are the parts that it lets front ends use directly.
type Engine struct {
	Log       *record.Log
	History   *record.History // nil if OneShot
	Questions *authorize.Questions
	Changes   *tracking.Tracker

	config Config
	// unusable is why nothing can run. A server still starts, so that its client can be told.
	unusable   error
	authorizer authorize.Authorizer
	sandboxes  *sandbox.Manager
	profiles   *profileSet
	shells     shell.States
	table      *jobTable
	// changing is held while the policy is changed, and reachable says that a person can ask for that.
	changing  sync.Mutex
	reachable atomic.Bool
}

// New checks the configuration and opens the records. It opens no sandbox yet.
func New(c Config) (*Engine, error) {
	c.Settings.Jobs.MaxRunning = cmp.Or(c.Settings.Jobs.MaxRunning, DefaultMaxJobs)
	c.Settings.Jobs.IdleTimeout = cmp.Or(c.Settings.Jobs.IdleTimeout, &tomlfile.Duration{Duration: DefaultIdle})
	c.Records = cmp.Or(c.Records, c.Dirs.State)
	if c.AuditDir != "" {
		c.Policy.Hidden = append(slices.Clone(c.Policy.Hidden), mounts.Quote(c.AuditDir))
	}
	var unusable error
	c.Policy.Workspace, unusable = workspace.Find(c.Policy.Workspace, c.Policy.Unconfined, c.Dirs)
	e, err := assemble(c, unusable)
	if err != nil {
		return nil, err
	}
	if err := e.openRecords(); err != nil {
		return nil, err
	}
	return e, nil
}

// Check returns what New would find wrong with a policy, and writes nothing.
func Check(c Config) error {
	_, err := assemble(c, nil)
	return err
}

// assemble makes the parts that open no file.
func assemble(c Config, unusable error) (e *Engine, err error) {
	e = &Engine{config: c, unusable: unusable, table: newJobTable(c.Settings.Jobs.MaxRunning)}
	appendRecord := func(r audit.Record) error { return e.Log.Append(r) }
	e.Questions = authorize.NewQuestions(appendRecord)
	e.authorizer = authorize.Authorizer{Dirs: c.Dirs, Questions: e.Questions, Audit: appendRecord, Recent: e.recentCommands}
	e.Changes = tracking.New(tracking.Config{
		Starting: c.Policy, Current: e.Policy, Dirs: c.Dirs, Unusable: unusable, OneShot: c.OneShot, Audit: appendRecord,
		FindJob: e.jobStart, Records: c.Records, MakeRoom: e.makeRoom, Writable: e.writable,
		Limits: undo.Limits{
			MaxBytes: int64(c.Settings.Undo.MaxSize.Bytes), MaxFileBytes: int64(c.Settings.Undo.MaxFileSize.Bytes), MaxAge: c.Settings.Undo.KeepFor.Duration,
		},
	})
	e.sandboxes = sandbox.NewManager(sandbox.Config{
		Backends: c.Backends, Dirs: c.Dirs, CgroupParent: c.Settings.CgroupParent, Limits: c.Policy.Limits,
		OneShot: c.OneShot, Review: e.Changes, Watcher: e.Changes.Watcher, Questions: e.Questions, Audit: appendRecord,
		CredentialSources: c.CredentialSources, Resident: c.Resident,
	})
	saved, notices, err := savedGrants(c)
	if err != nil {
		return nil, err
	}
	e.profiles = &profileSet{sandboxes: e.sandboxes, dirs: c.Dirs, allowCommand: e.allowCommand}
	if err := e.profiles.start(c.Policy, saved); err != nil {
		return nil, err
	}
	e.profiles.operators().pool.Notices.Add(notices...)
	return e, nil
}

func (e *Engine) openRecords() (err error) {
	c := e.config
	e.Log, err = record.OpenLog(record.LogOptions{
		Dir: c.Records, AuditDir: c.AuditDir, User: c.User, Workspace: e.Workspace(),
		Secrets: audit.SecretsUnder(c.Policy), Audit: c.Settings.Audit, Alerts: c.Settings.Alerts,
		MakeRoom: e.makeRoom,
	})
	if err != nil {
		return err
	}
	e.config.User = e.Log.User()
	if c.OneShot {
		return nil
	}
	e.History, err = record.OpenHistory(record.HistoryOptions{
		Dir: c.Records, Workspace: e.Workspace(), Unusable: e.unusable, Limits: c.Settings.Jobs, Live: e.Job,
	})
	if err != nil {
		e.Log.Close()
	}
	return err
}

// Config returns what the engine was started with. Its Policy is the operator's ceiling.
func (e *Engine) Config() Config { return e.config }

// Policy returns the policy that the next command gets, as stated.
func (e *Engine) Policy() policy.Policy { return e.profiles.policy() }

// Err returns why no command can run, if that is so whatever the command.
func (e *Engine) Err() error { return e.unusable }

// Workspace returns the workspace's real path.
func (e *Engine) Workspace() string { return e.config.Policy.Workspace }

// Close ends every job and sandbox, and returns once each job's end is recorded.
func (e *Engine) Close() {
	if first := e.table.close(); !first {
		return
	}
	e.sandboxes.Close()
	e.table.wait()
	e.Changes.Close()
	e.sandboxes.RemoveCgroups()
	e.Log.Close()
	if e.History != nil {
		e.History.Close()
	}
}

func (e *Engine) makeRoom() bool { return e.History != nil && e.History.MakeRoom() }

func (e *Engine) logger() *slog.Logger { return cmp.Or(e.config.Logger, slog.Default()) }
