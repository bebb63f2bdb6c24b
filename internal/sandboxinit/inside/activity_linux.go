package inside

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// The kernel does not say who wrote a file. It does count each time that a thread is taken off a processor, so a thread
// that is asleep with the same count as before has done nothing in between. The server needs that to tell a person's edit
// from a command's.

// activity is what the init knows of when commands ran.
type activity struct {
	// mu is held while a child is reaped and while processes are listed, so that none can end unnoticed between the two.
	mu         sync.Mutex
	quietSince time.Time
	threads    map[int]thread
	// shells holds each waiting shell as it was first seen asleep. Until then it is starting up, which is not the user's doing.
	shells map[int]thread

	stopped []int          // by pause, parents first
	frozen  map[int]thread // all threads, as pause left them
	will    wire.Will
}

// thread is the part of /proc/PID/task/TID/status that shows whether it has run.
type thread struct {
	state    byte
	switches uint64
}

func readThread(pid, tid int) (t thread) {
	status, _ := os.ReadFile(procPath(pid, "task/"+strconv.Itoa(tid)+"/status")) // one that is gone has no state
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":\t")
		if name == "State" && value != "" {
			t.state = value[0]
		} else if strings.HasSuffix(name, "voluntary_ctxt_switches") {
			count, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
			t.switches += count
		}
	}
	return t
}

// asleep is false under gVisor, which counts no switches.
func (t thread) asleep() bool { return strings.IndexByte("STtZ", t.state) >= 0 && t.switches > 0 }

func readThreads(processes []procInfo) map[int]thread {
	threads := map[int]thread{}
	for _, info := range processes {
		for _, tid := range numbered(procPath(info.pid, "task")) {
			threads[tid] = readThread(info.pid, tid)
		}
	}
	return threads
}

// waitingShells returns the gated shells that have no command, and for each whether it has been told to end.
func (s *standalone) waitingShells() map[int]bool {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	shells := map[int]bool{}
	for _, p := range s.server.processes {
		if p.gate != nil && !p.released.Load() && p.tree.(markedTree).session == p.pid {
			shells[p.pid] = p.dismissed.Load()
		}
	}
	return shells
}

// observe looks at every process, and moves quietSince forward if any has run since the last look.
func (s *standalone) observe() wire.Activity {
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	all := descendants(os.Getpid())
	waiting := s.waitingShells()
	ran := !seesOwnProcesses()
	var commands []procInfo
	startingUp := map[int]bool{}
	for _, info := range all {
		dismissed, isShell := waiting[info.pid]
		before, known := a.shells[info.pid]
		switch {
		case startingUp[info.parent], isShell && dismissed:
			startingUp[info.pid] = true
		case isShell && !known:
			startingUp[info.pid] = true
			hasChild := slices.ContainsFunc(all, func(child procInfo) bool { return child.parent == info.pid })
			arrived := !hasChild && mayBeAtGate(info.pid) // first, since a shell that is there stays there
			if now := readThread(info.pid, info.pid); arrived && now.asleep() {
				a.shells[info.pid] = now
			}
		case isShell && readThread(info.pid, info.pid) != before:
			ran = true // a command has got hold of it
			delete(a.shells, info.pid)
		case !isShell:
			commands = append(commands, info)
		}
	}
	var threads map[int]thread
	if slices.ContainsFunc(commands, func(info procInfo) bool { return info.state == 'R' }) {
		ran = true // which spares a busy build a look at each of its threads
	} else {
		threads = readThreads(commands)
	}
	for _, t := range threads {
		ran = ran || !t.asleep()
	}
	now := time.Now()
	if ran || !maps.Equal(threads, a.threads) {
		a.quietSince = now
	}
	a.threads = threads
	return wire.Activity{QuietSince: a.quietSince, Now: now, Alive: ran || len(commands) > 0}
}

// mayBeAtGate is false for a shell that is still starting. Such a one sleeps too, whenever it waits for the broker.
func mayBeAtGate(pid int) bool {
	call, err := os.ReadFile(procPath(pid, "syscall"))
	return err != nil || len(awaited(pid, string(call))) > 0
}

// noteEnd is called for each child that is reaped, with the activity's lock held. p is nil for an orphan.
func (a *activity) noteEnd(pid int, p *process) {
	_, wasAsleep := a.shells[pid]
	delete(a.shells, pid)
	hadNoCommand := p != nil && p.gate != nil && !p.released.Load() && (p.dismissed.Load() || !wasAsleep)
	if !hadNoCommand {
		a.quietSince = time.Now()
		a.threads = nil
	}
}

// commands lists the processes other than waiting shells, parents first.
func (s *standalone) commands() []procInfo {
	all := descendants(os.Getpid())
	waiting := s.waitingShells()
	return slices.DeleteFunc(all, func(info procInfo) bool {
		_, isShell := waiting[info.pid]
		return isShell
	})
}

// pause stops parents before their children, and resume goes the other way. So a shell with job control never sees a
// child that is stopped.
func (s *standalone) pause() {
	a := &s.activity
	signalled := map[int]bool{}
	var stopped []int
	var threads map[int]thread
	poll(2*time.Second, func() bool {
		processes := s.commands()
		running := map[int]bool{}
		for _, info := range processes {
			if info.state == 'T' || info.state == 't' && !signalled[info.parent] {
				continue // if the user stopped it, it must stay so
			}
			if !signalled[info.pid] && !running[info.parent] {
				signalled[info.pid] = true
				stopped = append(stopped, info.pid)
				_ = unix.Kill(info.pid, unix.SIGSTOP)
			}
			running[info.pid] = info.state == 'R' || info.state == 'S' || !signalled[info.pid]
		}
		if slices.Contains(slices.Collect(maps.Values(running)), true) {
			return false
		}
		threads = readThreads(processes)
		return !slices.ContainsFunc(slices.Collect(maps.Values(threads)), thread.free)
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped, a.frozen = stopped, threads
}

// free reports whether the thread could run the user's code. One that is stuck in the kernel has SIGSTOP waiting for it.
func (t thread) free() bool { return t.state == 'R' || t.state == 'S' }

// resume reports whether every thread stayed stopped since pause.
func (s *standalone) resume() (undisturbed bool) {
	threads := readThreads(s.commands())
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	undisturbed = a.frozen != nil
	for tid, now := range threads {
		before, known := a.frozen[tid]
		// A thread shows as stopped a moment before it is taken off its processor, which counts once more.
		if !known || now.free() || before.state == 'T' && now.switches > before.switches+1 {
			undisturbed = false
		}
	}
	for tid, before := range a.frozen {
		if _, present := threads[tid]; !present && before.state == 'T' {
			undisturbed = false
		}
	}
	for _, pid := range slices.Backward(a.stopped) {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	a.stopped, a.frozen = nil, nil
	return undisturbed
}

func (s *standalone) bequeath(frame wire.Frame) {
	handle(s.server, frame, func(will wire.Will) (any, error) {
		s.activity.mu.Lock()
		defer s.activity.mu.Unlock()
		s.activity.will = will
		return nil, nil
	})
}

// writeTestament runs once every command has been killed. A server that is still alive removes the file. If there is none,
// the next server assumes the worst.
func (s *standalone) writeTestament() {
	s.activity.mu.Lock()
	will := s.activity.will
	s.activity.mu.Unlock()
	if will.Path == "" || len(descendants(os.Getpid())) > 0 {
		return
	}
	s.spawner.do(func() { // only that thread is sure to see the commands' mounts
		testament := wire.Testament{Token: will.Token, Ended: time.Now()}
		for _, path := range will.Covered {
			var st unix.Statx_t
			if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
				testament.Intact = append(testament.Intact, path)
			}
		}
		file, err := os.OpenFile(will.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			_ = json.NewEncoder(file).Encode(testament)
			_ = file.Close()
		}
	})
}
