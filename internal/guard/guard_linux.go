package guard

import (
	"sync"
	"time"

	"bulkhead/internal/guard/held"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mounts"
	"bulkhead/internal/watch"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

const (
	// watchAfter spares the shortest commands a watch, which takes the kernel milliseconds to tear down.
	watchAfter = 25 * time.Millisecond
	// While commands may be running, the guard looks at intervals that grow from firstTick to longestTick.
	firstTick   = 10 * time.Millisecond
	longestTick = 250 * time.Millisecond
	// afterReply is when the first of them follows a reply. It should be over before the caller's next command, which
	// would have to wait for it.
	afterReply = 3 * time.Millisecond
	// tickShare bounds the share of a processor that those looks take to one part in so many.
	tickShare = 20
)

// Guard protects the host from one sandbox. Call New before the sandbox opens, and Watch once it has. Then for each
// command call Check, Begin when it is about to start, and Settle before each reply. Close comes once the sandbox has ended.
type Guard struct {
	setup  workspace.Setup
	grants mounts.Plan
	store  held.Store
	// repairs says whether commands write to the workspace directly. If not, there are only mounts to keep up.
	repairs bool

	mu      sync.Mutex
	sandbox Sandbox
	scope   judge.Scope
	covers  covers
	survey  survey
	ledger  map[string]entry
	// ledgerBytes is the size of the content in the ledger.
	ledgerBytes int
	// suspects are changes that may be the sandbox's, and whose repair is waiting, with when each was first seen.
	suspects map[string]time.Time
	// linked are the work trees that the host's `git status` enters.
	linked []string
	// condemned are files that must go for what lies around them, which the judge cannot see, each with the reason.
	condemned map[string]string
	// workspaceTouched says that something in the workspace may have changed since the private directories were compared.
	workspaceTouched bool
	configs          map[string]*privateConfig // by the host's path, as is the next
	dirs             map[string]*privateDir
	staged           staging
	journal          *journal
	witness          *witness
	report           report
	early            []Event // from before Watch

	// vetted is when the last look began. Whatever had changed by then is dealt with, or among the suspects.
	vetted time.Time
	// idle says that no process of the user's exists, and that everything the last one did is dealt with.
	idle   bool
	opened time.Time
	// openedOnDisk is the earliest change time that a file written by the sandbox can have.
	openedOnDisk int64
	ticker       *time.Timer
	tick         time.Duration
	unlock       func() // set while the store is locked
	room         *held.Room
	// mayMerge is set while it is safe to replace the host's configs, because no command is running.
	mayMerge bool
	// mergeDue says that this guard is the one to do so: see mustMerge.
	mergeDue bool
	closed   bool
	hostDir  mounts.FileID // the workspace's directory
}

// New notes what is at the protected paths now, so that a change while the sandbox opens is seen. The zero Setup gives a
// guard that does nothing.
func New(setup workspace.Setup) (*Guard, error) {
	p := setup.Policy
	grants, err := mounts.Grants(p)
	if err != nil {
		return nil, err
	}
	g := newGuard(setup.Protection, held.Open(setup.Dirs().State, p.Workspace))
	g.setup, g.grants = setup, grants
	g.repairs = p.Access == policy.ReadWrite || p.Access == policy.ReadOnly && writesWithin(p)
	g.sandbox = Sandbox{Mounts: true, Tell: func(e Event) { g.early = append(g.early, e) }}
	g.findCovers()

	// The rest runs while the sandbox opens. Every other method waits for the lock.
	g.mu.Lock()
	go func() {
		defer g.mu.Unlock()
		if g.repairs {
			g.takeStock()
			g.coverNestedLogins()
		}
		g.preparePrivateCopies()
		if g.repairs {
			g.openJournal()
		}
	}()
	return g, nil
}

func newGuard(scope judge.Scope, store held.Store) *Guard {
	return &Guard{
		scope: scope, store: store, survey: newSurvey(scope), hostDir: held.StampAt(scope.Workspace).ID,
		covers: covers{files: map[string]*cover{}, pinned: map[string]int{}},
		ledger: map[string]entry{}, suspects: map[string]time.Time{}, condemned: map[string]string{},
		configs: map[string]*privateConfig{}, dirs: map[string]*privateDir{},
		opened: time.Now(), openedOnDisk: watch.FileClock(), vetted: time.Now(), idle: true,
	}
}

func writesWithin(p policy.Policy) bool {
	for _, path := range p.Write {
		if policy.Beneath(mounts.RealPath(path), p.Workspace) {
			return true
		}
	}
	return false
}

// Watch starts guarding the sandbox, in which none of the user's code has run yet.
func (g *Guard) Watch(sandbox Sandbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sandbox = sandbox
	for _, event := range g.early {
		sandbox.Tell(event)
	}
	if g.scope.Workspace == "" {
		g.closed = true
		return
	}
	g.survey.roots[0].tree = sandbox.Tree
	g.attachPrivateCopies()
	if !sandbox.Mounts {
		g.doWithoutMounts()
	}
	g.flush()
	if g.coversMoved() || g.covers.nestedLogins {
		g.vet(beforeCommand)
	}
	time.AfterFunc(watchAfter, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !g.closed {
			g.covers.names = watch.NewNames(watch.Arrivals, g.react)
			g.covers.matches = nil
			g.vet(running)
		}
	})
}

// Check restores every protection before a command starts. It trusts no watch alone for a path with no wildcard.
func (g *Guard) Check() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.vet(beforeCommand)
	}
}

// Begin comes just before a job's process runs.
func (g *Guard) Begin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	if g.idle {
		g.idle = false
		g.journal.mark(busy)
		g.lookAtStaged() // so that Settle tells only of what the job has done
	}
	g.tickAfter(firstTick)
}

// Settle deals with whatever has changed by now, so that a reply can be sent.
func (g *Guard) Settle() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	g.vet(replying)
	if g.report.staged, g.report.unstaged = g.lookAtStaged(); g.report.staged != nil || g.report.unstaged != nil {
		g.flush()
	}
	if !g.idle {
		g.tickAfter(afterReply)
	}
}

// react runs when a protected name may have been replaced.
func (g *Guard) react() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed && g.covers.names.Changed() {
		g.covers.matches = nil
		g.vet(running)
	}
}

func (g *Guard) tickAfter(interval time.Duration) {
	g.tick = interval
	switch {
	case !g.repairs:
	case g.ticker == nil:
		g.ticker = time.AfterFunc(interval, g.onTick)
	default:
		g.ticker.Reset(interval)
	}
}

// onTick has the init note what is running, and then looks. If nothing runs until the next look, all that changes in
// between is the host's.
func (g *Guard) onTick() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.idle {
		return
	}
	started := time.Now()
	hasJobs := g.sandbox.HasJobs()
	activity, err := g.sandbox.Init.Activity()
	if err != nil { // the sandbox has ended, and Close follows
		return
	}
	over := !hasJobs && !activity.Alive
	g.followTrees()
	if over {
		g.vet(replying)
	} else {
		g.vet(running)
	}
	if over && len(g.suspects) == 0 {
		g.idle = true
		g.trustLedger()
		g.journal.mark(idle)
		return
	}
	g.journal.mark(busy)
	g.bequeath()
	g.tickAfter(max(min(2*g.tick, longestTick), min(tickShare*time.Since(started), heartbeatMargin/2)))
}

// BeforeClose takes a last look while the init can still say when commands ran. Otherwise Close would have to take a person's
// latest edits for the sandbox's.
func (g *Guard) BeforeClose() {
	const patience = time.Second // an init that has stalled must not keep its sandbox open
	looked := make(chan struct{})
	go func() {
		defer close(looked)
		g.onTick()
	}()
	select {
	case <-looked:
	case <-time.After(patience):
	}
}

// Close makes the last repairs. Call it once the sandbox has ended, when nothing can plant a file any more.
func (g *Guard) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	g.closed = true
	if g.ticker != nil {
		g.ticker.Stop()
	}
	if g.scope.Workspace != "" {
		g.vet(closing)
	}
	g.journal.close(len(g.suspects) == 0)
	g.witness.close()
	g.survey.close()
	g.covers.close()
	for _, dir := range g.dirs {
		dir.close()
	}
}

// lockStore holds the store's lock until the next flush.
func (g *Guard) lockStore() (err error) {
	if g.unlock == nil {
		g.unlock, err = g.store.Lock()
	}
	return err
}

// hold puts an item in the store. The content of a file that is too large to judge is copied from source.
func (g *Guard) hold(item held.Item, source string) error {
	if err := g.lockStore(); err != nil {
		return err
	}
	if g.room == nil {
		g.room = g.store.Room()
	}
	return g.store.Put(item, source, g.room)
}

// flush ends a round of work: it releases the store, saves the ledger, and tells what was done.
func (g *Guard) flush() {
	if g.unlock != nil {
		g.unlock()
	}
	g.unlock, g.room = nil, nil
	g.saveJournal()
	for _, event := range g.report.events(g.store) {
		g.sandbox.Tell(event)
	}
	g.report = report{}
}

// judge returns a judge of the files as they are now.
func (g *Guard) judge() *judge.Judge {
	j := judge.New(g.scope)
	j.Watched = true
	return j
}
