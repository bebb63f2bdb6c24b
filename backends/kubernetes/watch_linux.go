package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// kubectl reads the pod, then starts a watch and drops its first event as a repeat. A change between the two is never
// reported, so each watch is renewed, which reads the pod again. Watching a list has no such gap, but takes the right
// to list pods. The life of a watch doubles between these bounds.
const (
	firstWatch   = time.Second
	longestWatch = 8 * time.Second
)

// renewalTries is how many watches in a row must fail before a pod that has been seen is given up on.
const renewalTries = 4

var errDeleted = errors.New("it was deleted")

// watch sends each state of the pod until ctx ends. The channel is closed, after the error is set, if the pod cannot be seen.
func (k *kubectl) watch(ctx context.Context) (<-chan pod, *error) {
	states, failure := make(chan pod), new(error)
	go func() {
		defer close(states)
		runtime.LockOSThread() // Pdeathsig is sent when the starting thread ends
		defer runtime.UnlockOSThread()
		for life, tries := firstWatch, 1; ctx.Err() == nil; life = min(2*life, longestWatch) {
			if *failure = k.watchOnce(ctx, life, states); *failure == nil {
				tries = renewalTries
			} else if tries--; tries == 0 || errors.Is(*failure, errDeleted) {
				return
			} else {
				time.Sleep(time.Second)
			}
		}
	}()
	return states, failure
}

// watchOnce returns nil when the watch is due to be renewed, or the cluster has ended it, as it may at any time.
// Its life counts from the first state, so that a slow login is not cut short.
func (k *kubectl) watchOnce(ctx context.Context, life time.Duration, states chan<- pod) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	clock := time.AfterFunc(askWithin, end)
	defer clock.Stop()
	cmd := k.command(ctx, "get", "pod", k.pod, "--watch", "--output=json")
	var stderr bytes.Buffer
	cmd.Stderr, cmd.SysProcAttr.Pdeathsig = &stderr, syscall.SIGKILL
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	seen := false
	for decoder := json.NewDecoder(out); ctx.Err() == nil; seen = true {
		var state pod
		if decoder.Decode(&state) != nil {
			break
		}
		if !seen {
			clock.Reset(life)
		}
		select {
		case states <- state:
		case <-ctx.Done():
		}
	}
	_ = out.Close()
	failed := cmd.Wait() != nil && ctx.Err() == nil
	switch why := complaint(stderr.Bytes()); {
	case strings.Contains(why, "(NotFound)"):
		return errDeleted
	case failed || !seen:
		return errors.New(cmp.Or(why, "the cluster did not answer"))
	}
	return nil
}

// await returns the pod once a container is running, or the cluster's reason why it is not. A pod with no node, or with
// a failure as its latest news, is given up on after patience.
func (k *kubectl) await(ctx context.Context, container string, patience time.Duration) (state pod, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	const fix = "check --image, --runtime, the limits and BULKHEAD_KUBE_LOADER; to wait longer for a node, set BULKHEAD_KUBE_WAIT"
	states, failure := k.watch(ctx)
	look := time.NewTicker(patience)
	defer look.Stop()
	overdue := time.After(patience + stepWithin)
	for {
		var why string
		select {
		case next, ok := <-states:
			switch {
			case ctx.Err() != nil:
				return state, ctx.Err()
			case !ok && errors.Is(*failure, errDeleted):
				return state, unavailable(fix, "pod %s did not start: %v", k.pod, errDeleted)
			case !ok:
				return state, unavailable("check the connection to the cluster", "pod %s cannot be watched: %v", k.pod, *failure)
			}
			state = next
		case <-look.C:
			state = k.refresh(ctx, state)
			if why = state.unschedulable(); why == "" {
				why = stuck(k.events(ctx))
			}
		case <-overdue:
			state = k.refresh(ctx, state)
			why = fmt.Sprintf("it is still %s after %s", plain(cmp.Or(state.Status.Phase, "unseen")), patience+stepWithin)
		}
		doomed := state.doomed()
		if doomed == "" && state.container(container).State.Running != nil {
			return state, nil
		}
		if why = cmp.Or(doomed, why); why != "" {
			return state, unavailable(fix, "pod %s did not start: %s", k.pod, why)
		}
	}
}

// refresh reads the pod, since the watch can be a whole renewal behind and no pod may be given up on for old news.
// If the cluster does not answer, it returns last.
func (k *kubectl) refresh(ctx context.Context, last pod) pod {
	var current pod
	out, err := k.run(ctx, nil, "get", "pod", k.pod, "--output=json")
	if err != nil || json.Unmarshal(out, &current) != nil {
		return last
	}
	return current
}

func (k *kubectl) events(ctx context.Context) []event {
	var list struct{ Items []event }
	out, _ := k.run(ctx, nil, "get", "events", "--field-selector=involvedObject.name="+k.pod, "--output=json")
	_ = json.Unmarshal(out, &list) // without them, the wait runs to its end
	return list.Items
}

// fate asks why the pod ended. The kubelet takes a moment to tell.
func (k *kubectl) fate(patience time.Duration) (why string, oom bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	states, failure := k.watch(ctx)
	for state := range states {
		if why = state.doomed(); why != "" {
			ended := state.container(sandboxName).State.Terminated
			return why, ended != nil && ended.Reason == "OOMKilled"
		}
	}
	if ctx.Err() != nil {
		return "", false
	}
	return (*failure).Error(), false
}
