package inside

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sandboxinit/wire"
)

// escapeTimeout outlasts vim's, which at a second is the longest in common use.
const escapeTimeout = 1200 * time.Millisecond

// awaitInput returns once the process has consumed all that was sent and is blocked for more, with its output flushed.
// The kernel has no event for that, so its state is sampled: closely at first, when a REPL answers, then seldom.
func (s *standalone) awaitInput(ctx context.Context, target wire.Target) error {
	p := s.server.process(target.Process)
	if p == nil {
		return errEnded
	}
	var shown int64 = -1 // how much output there was when the process first blocked
	for began := time.Now(); ctx.Err() == nil; {
		if pause := time.Since(began) / 4; pause < time.Millisecond {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: max(pause, 100*time.Microsecond).Nanoseconds()}, nil) // Go's timers round up to 1 ms
		} else {
			time.Sleep(min(pause, 100*time.Millisecond))
		}
		if !p.consumed(target.Sent) || len(p.readers(p.candidates(), target.Alone)) == 0 {
			continue
		}
		s.sendPending(p)
		if p.keyboard == nil || !p.keyboard.escaped.Load() {
			return nil
		}
		// After Escape an editor blocks for the rest of a key's sequence, and acts only when none comes.
		if sent := p.outputs[0].sent.Load(); shown < 0 {
			shown = sent
		} else if sent > shown || time.Since(began) > escapeTimeout {
			p.keyboard.escaped.Store(false)
			return nil
		}
	}
	return ctx.Err()
}

// source returns where input goes in, and the end at which the process reads it.
func (p *process) source() (*input, *os.File) {
	if p.keyboard != nil {
		return p.keyboard, p.terminal.slave
	}
	return p.stdin, p.stdinEnd
}

func (p *process) consumed(sent int64) (consumed bool) {
	in, end := p.source()
	if in == nil || in.written.Load() < sent {
		return false
	}
	// Polling a terminal also pushes through what the kernel has queued for it.
	withFD(end, func(fd int) {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		consumed = err == nil && ready == 0
	})
	return consumed
}

// candidates lists the processes that input could reach: on a terminal, its foreground group.
func (p *process) candidates() []procInfo {
	first, ok := readProc(p.pid)
	if !ok {
		return nil
	}
	all := append([]procInfo{first}, descendants(p.pid)...)
	group := p.terminal.foregroundGroup()
	return slices.DeleteFunc(all, func(info procInfo) bool { return info.state == 'Z' || (p.keyboard != nil && info.group != group) })
}

// readers returns the candidates that are blocked on the input. It returns none while any thread is still at work.
func (p *process) readers(candidates []procInfo, alone bool) (blocked []procInfo) {
	_, end := p.source()
	var input unix.Stat_t
	withFD(end, func(fd int) { _ = unix.Fstat(fd, &input) })
	for _, info := range candidates {
		isInput := func(fd int) bool {
			var st unix.Stat_t
			return unix.Stat(procPath(info.pid, "fd/"+strconv.Itoa(fd)), &st) == nil &&
				((st.Dev == input.Dev && st.Ino == input.Ino) || (p.keyboard != nil && st.Rdev == unix.Mkdev(5, 0))) // or /dev/tty
		}
		reading := false
		for _, thread := range numbered(procPath(info.pid, "task")) {
			call, _ := os.ReadFile(procPath(info.pid, "task/"+strconv.Itoa(thread)+"/syscall"))
			if strings.HasPrefix(string(call), "running") {
				return nil
			}
			fds := awaited(info.pid, string(call))
			reading = reading || ((!alone || len(fds) == 1) && slices.ContainsFunc(fds, isInput))
		}
		if !reading {
			continue
		}
		// A process that a signal is waking or has stopped still shows the call that it was in, so its state is read after it.
		if now, ok := readProc(info.pid); ok && now.state == 'S' {
			blocked = append(blocked, info)
		}
	}
	return blocked
}

// awaited returns the descriptors that a blocked system call is waiting to read.
func awaited(pid int, call string) (fds []int) {
	var words [3]uint64 // the call's number and its first two arguments
	fields := strings.Fields(call)
	if len(fields) < len(words) {
		return nil
	}
	for i := range words {
		var err error
		if words[i], err = strconv.ParseUint(fields[i], 0, 64); err != nil {
			return nil
		}
	}
	const most = 1024
	switch words[0] {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_SPLICE:
		return []int{int(words[1])}
	case unix.SYS_PSELECT6, sysSelect:
		set := peek(pid, words[2], (min(words[1], most)+7)/8)
		for fd := range 8 * len(set) {
			if set[fd/8]&(1<<(fd%8)) != 0 {
				fds = append(fds, fd)
			}
		}
	case unix.SYS_PPOLL, sysPoll:
		for entry := range slices.Chunk(peek(pid, words[1], 8*min(words[2], most)), 8) {
			if binary.NativeEndian.Uint16(entry[4:])&unix.POLLIN != 0 {
				fds = append(fds, int(binary.NativeEndian.Uint32(entry)))
			}
		}
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, sysEpollWait:
		watched, _ := os.ReadFile(procPath(pid, "fdinfo/"+strconv.FormatUint(words[1], 10)))
		for line := range strings.Lines(string(watched)) {
			if f := strings.Fields(line); len(f) > 3 && f[0] == "tfd:" {
				fd, _ := strconv.Atoi(f[1])
				if events, _ := strconv.ParseUint(f[3], 16, 32); events&unix.EPOLLIN != 0 {
					fds = append(fds, fd)
				}
			}
		}
	}
	return fds
}

func peek(pid int, address, size uint64) []byte {
	memory, err := os.Open(procPath(pid, "mem"))
	if err != nil {
		return nil
	}
	defer memory.Close()
	data := make([]byte, size)
	if _, err := memory.ReadAt(data, int64(address)); err != nil {
		return nil
	}
	return data
}

// foreground says who would get input now: the one process that is waiting for it, or else the one at the end of the
// foreground group's only line of descent.
func (*standalone) foreground(p *process) (wire.Program, error) {
	if in, _ := p.source(); in == nil {
		return wire.Program{}, errors.New("the process has no input")
	}
	var program wire.Program
	p.terminal.readModes(&program)
	candidates := p.candidates()
	chosen := p.readers(candidates, false)
	if len(chosen) == 0 {
		chosen = slices.DeleteFunc(slices.Clone(candidates), func(info procInfo) bool {
			return slices.ContainsFunc(candidates, func(child procInfo) bool { return child.parent == info.pid })
		})
	}
	if len(chosen) == 1 {
		info := chosen[0]
		program.PID = info.pid
		program.Parent = info.parent
		program.Leader = info.session
		program.Name = info.name
		program.Path, _ = os.Readlink(procPath(info.pid, "exe"))
	}
	return program, nil
}
