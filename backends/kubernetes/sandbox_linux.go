package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/backends"
	"bulkhead/backends/kubernetes/agent"
	"bulkhead/backends/launch"
	"bulkhead/internal/sandboxinit"
	"bulkhead/internal/sandboxinit/wire"
	"bulkhead/policy"
)

// fateWithin is how long a job that lost its pod waits to learn why.
const fateWithin = 20 * time.Second

// sandbox implements backends.RemoteSandbox. There is one connection and it is never made again, so nothing runs twice.
type sandbox struct {
	*launch.Sandbox // kubectl exec, with the init's stream in place of its pipes
	kubectl         *kubectl
	link            *agent.Link
	lost            chan struct{}
	silent          atomic.Bool
	trouble         atomic.Pointer[string]
	janitor         *janitor
	closing         sync.Once

	collecting sync.Mutex
	lastStream uint32
	kept       bool
}

// connect owns the janitor from here on.
func connect(ctx context.Context, k *kubectl, j *janitor, p policy.Policy, l layout, e evidence) (backends.Sandbox, error) {
	child, err := launch.Start(k.exec(context.Background(), sandboxName, agent.Binary, agent.Arg, agent.Relay))
	if err != nil {
		j.dismiss()
		return nil, err
	}
	child.Foreign = true
	s := &sandbox{Sandbox: child, kubectl: k, janitor: j, lost: make(chan struct{}), lastStream: agent.InitStream}
	s.link = agent.NewLink(child.Reader, child.Writer, func() {
		s.silent.Store(true)
		_ = child.Close()
	})
	stream := s.link.Open(agent.InitStream)
	child.Reader, child.Writer = stream, stream
	if e.facts, err = s.greet(ctx, e.hello); err == nil && e.facts.Offline && p.Net.Bridged() {
		err = unavailable(closeNetwork, "listed hosts and ports need a network that is otherwise closed, and the pod reached %s", plain(e.facts.Reached))
	}
	if err == nil {
		e.init, err = s.Configure(ctx, wire.Config{Plan: append(private(), l.plan...), Confine: true, Mounted: true, OwnNet: true,
			Anonymous: p.Anonymous, Home: p.Env["HOME"], Path: e.facts.Env["PATH"], FileSize: int64(p.Limits.FileSize)})
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Verdict = judge(p, e)
	return s, nil
}

func (s *sandbox) greet(ctx context.Context, hello agent.Hello) (facts agent.Facts, err error) {
	answer := make(chan []byte, 1)
	go s.receive(answer)
	_ = s.link.SendJSON(agent.KindHello, 0, hello) // receive meets the same broken pipe
	select {
	case body := <-answer:
		return facts, json.Unmarshal(body, &facts)
	case <-s.lost:
		return facts, unavailable("check that the kubeconfig may exec in pods", "pod %s did not answer: %s", s.kubectl.pod, plain(s.LastWords()))
	case <-time.After(stepWithin):
		return facts, fmt.Errorf("pod %s was not ready after %s", s.kubectl.pod, stepWithin)
	case <-ctx.Done():
		return facts, ctx.Err()
	}
}

func (s *sandbox) receive(answer chan<- []byte) {
	defer close(s.lost)
	for {
		f, err := s.link.Next()
		switch {
		case err != nil:
			return
		case f.Kind == agent.KindHello && answer != nil:
			answer <- append([]byte{}, f.Body...)
			answer = nil
		case f.Kind == agent.KindTrouble:
			s.trouble.Store(new(plain(string(f.Body))))
		}
	}
}

// Collect implements backends.RemoteSandbox.
func (s *sandbox) Collect(keep func(archive io.Reader) error) error {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	s.lastStream++
	stream := s.link.Open(s.lastStream)
	defer stream.Close()
	overdue := time.AfterFunc(stepWithin, func() { _ = stream.Close() })
	var body []byte
	if s.kept {
		body = []byte(agent.Kept)
	}
	err := s.link.Send(agent.KindCollect, s.lastStream, body)
	if err == nil {
		err = keep(stream)
	}
	s.kept = err == nil
	switch trouble, inTime := s.trouble.Swap(nil), overdue.Stop(); {
	case err == nil:
		return nil
	case !inTime:
		return fmt.Errorf("they took over %s to arrive", stepWithin)
	case trouble != nil && errors.Is(err, io.ErrClosedPipe):
		return errors.New(*trouble)
	}
	select {
	case <-s.lost:
		return sandboxinit.ErrLost
	default:
		return err
	}
}

// Fate implements backends.RemoteSandbox. Call it before Close, which deletes the pod.
func (s *sandbox) Fate() (why string, oom bool) {
	if s.silent.Load() {
		why = "nothing was heard from it for a minute"
	} else {
		why, oom = s.kubectl.fate(fateWithin)
	}
	return fmt.Sprintf("pod %s was lost (%s)", s.kubectl.pod, cmp.Or(why, "the connection ended")), oom
}

// Close hangs up, at which the pod ends by itself, and has its record deleted.
func (s *sandbox) Close() error {
	s.closing.Do(func() {
		_ = s.Sandbox.Close() // never fails
		s.janitor.dismiss()
	})
	return nil
}
