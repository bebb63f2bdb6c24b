package sandbox

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"bulkhead/backends"
	"bulkhead/internal/jobs"
	"bulkhead/internal/sandbox/sandboxtest"
	"bulkhead/policy"
)

func newPool(t *testing.T, backend *sandboxtest.Backend, adjust func(*policy.Policy)) *Pool {
	t.Helper()
	dirs, p := sandboxtest.Scratch(t)
	if adjust != nil {
		adjust(&p)
	}
	manager := NewManager(Config{Backends: []backends.Backend{backend}, Dirs: dirs})
	t.Cleanup(manager.Close)
	pool, err := manager.NewPool(p)
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

// use runs a job that does nothing, and returns its sandbox.
func use(t *testing.T, pool *Pool) *Sandbox {
	t.Helper()
	s, release, err := pool.Acquire(t.Context(), Needs{})
	if err != nil {
		t.Error(err)
		return nil
	}
	defer release()
	job := jobs.New(jobs.Options{})
	s.Join(job, nil, s.Terms())
	s.Leave(job)
	return s
}

func TestCommandsShareOneWarmSandbox(t *testing.T) {
	backend := &sandboxtest.Backend{}
	pool := newPool(t, backend, nil)
	var commands sync.WaitGroup
	for range 8 {
		commands.Go(func() { use(t, pool) })
	}
	commands.Wait()
	if backend.Opened() != 1 {
		t.Errorf("%d sandboxes were opened", backend.Opened())
	}
	var receipt backends.Receipt
	use(t, pool).Describe(&receipt)
	if receipt.Enforced[policy.FSWrite] == "" || receipt.Missing[policy.Memory] == "" {
		t.Errorf("the receipt is %+v", receipt)
	}
}

func TestAFreshSandboxEndsWithItsCommand(t *testing.T) {
	pool := newPool(t, &sandboxtest.Backend{}, func(p *policy.Policy) { p.Fresh = true })
	first, second := use(t, pool), use(t, pool)
	if first == second || first.Alive() {
		t.Error("the sandbox lasted")
	}
}

func TestASandboxThatCannotBeUsedIsReplacedWithANotice(t *testing.T) {
	backend := &sandboxtest.Backend{}
	pool := newPool(t, backend, nil)
	replacedBecause := func(old *Sandbox, why string) *Sandbox {
		t.Helper()
		fresh := use(t, pool)
		if notices := strings.Join(pool.Notices.Take(), "\n"); fresh == old || !strings.Contains(notices, why) {
			t.Errorf("the sandbox was kept: %t; the notices are %q", fresh == old, notices)
		}
		return fresh
	}

	first := use(t, pool)
	backend.Crash()
	<-first.client.Lost()
	second := replacedBecause(first, "the sandbox had ended")

	workspace := pool.Policy().Workspace
	if err := errors.Join(os.Rename(workspace, workspace+".old"), os.Mkdir(workspace, 0o700)); err != nil {
		t.Fatal(err)
	}
	replacedBecause(second, "was replaced on the host")
}

// slowBackend never finishes opening its first sandbox, as when an image is pulled. began is closed once it has started.
func slowBackend() (backend *sandboxtest.Backend, began chan struct{}) {
	began = make(chan struct{})
	var first sync.Once
	return &sandboxtest.Backend{Opening: func(ctx context.Context) (err error) {
		first.Do(func() {
			close(began)
			<-ctx.Done()
			err = ctx.Err()
		})
		return err
	}}, began
}

func acquireInBackground(ctx context.Context, pool *Pool) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, _, err := pool.Acquire(ctx, Needs{})
		result <- err
	}()
	return result
}

func TestNobodyIsStuckBehindASandboxThatIsOpening(t *testing.T) {
	backend, began := slowBackend()
	pool := newPool(t, backend, nil)
	opening, stopOpening := context.WithCancel(t.Context())
	opener := acquireInBackground(opening, pool)
	<-began

	waiting, stopWaiting := context.WithCancel(t.Context())
	impatient, patient := acquireInBackground(waiting, pool), acquireInBackground(t.Context(), pool)
	stopWaiting()
	if err := <-impatient; !errors.Is(err, ErrCancelled) {
		t.Errorf("a call that gave up got %v", err)
	}
	stopOpening()
	if err := <-opener; !errors.Is(err, ErrCancelled) {
		t.Errorf("the call that was opening got %v", err)
	}
	if err := <-patient; err != nil {
		t.Errorf("another call's cancellation gave %v", err)
	}
}

func TestCloseEndsAnOpening(t *testing.T) {
	backend, began := slowBackend()
	pool := newPool(t, backend, nil)
	opener := acquireInBackground(t.Context(), pool)
	<-began
	pool.manager.Close()
	if err := <-opener; !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestALimitThatCannotBeEnforcedIsRefused(t *testing.T) {
	report := backends.Report{Launcher: 1, Env: map[string]string{"TMPDIR": "/var/tmp/x"}}
	p := policy.Policy{Workspace: "/srv/project", Limits: policy.Limits{TmpSize: 1 << 20}}
	if checkTmpSize(p, report) == nil {
		t.Error("tmp_size was accepted with no private /tmp")
	}
	if err := checkTmpSize(p, backends.Report{Launcher: 1}); err != nil {
		t.Error(err)
	}
}
