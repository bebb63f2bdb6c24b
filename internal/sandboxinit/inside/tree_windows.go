package inside

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"bulkhead/internal/sandboxinit/wire"
)

const killedCode = 128 + int(syscall.SIGKILL)

// embeddedTree is a job object. Windows ends it when its handle closes, so it does not outlive the server however that ends.
type embeddedTree struct {
	mu     sync.Mutex
	job    windows.Handle // 0 once closed
	killed bool
}

func startTree(cmd *exec.Cmd, _ terminal) (*embeddedTree, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("make a job object: %w", err)
	}
	t := &embeddedTree{job: job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	var pinned runtime.Pinner // the call takes the address as a number, which would not follow a stack that moved
	pinned.Pin(&limits)
	defer pinned.Unpin()
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		if err = t.adopt(cmd.Process.Pid); err != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// adopt puts a suspended process in the job, and lets it run.
func (t *embeddedTree) adopt(pid int) error {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_SUSPEND_RESUME, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(process)
	if err := windows.AssignProcessToJobObject(t.job, process); err != nil {
		return fmt.Errorf("put the process in its job object: %w", err)
	}
	// os/exec keeps no handle on the thread, which ResumeThread would need.
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

// accounting is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION. Its times count 100 ns.
type accounting struct {
	user, kernel, _, _ int64
	_, _, active, _    uint32
}

// query returns zeros for a job that is closed.
func query[T any](t *embeddedTree, class int32) T {
	t.mu.Lock()
	defer t.mu.Unlock()
	var info T
	var pinned runtime.Pinner
	pinned.Pin(&info)
	defer pinned.Unpin()
	if t.job != 0 { // which would mean the job that we ourselves are in
		_ = windows.QueryInformationJobObject(t.job, class, uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), nil)
	}
	return info
}

func (t *embeddedTree) empty() bool {
	return query[accounting](t, windows.JobObjectBasicAccountingInformation).active == 0
}

func (t *embeddedTree) killOnce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.job != 0 && windows.TerminateJobObject(t.job, uint32(killedCode)) == nil {
		t.killed = true
	}
}

// Windows has no way to ask a process on another console to end, so every request is a kill, and the exit says so.

func (t *embeddedTree) terminate() { t.killOnce() }

func (p *process) signal(syscall.Signal) { p.tree.terminate() }

func (t *embeddedTree) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = windows.CloseHandle(t.job)
	t.job = 0
}

func (t *embeddedTree) exit(state *os.ProcessState) wire.Exit {
	used := query[accounting](t, windows.JobObjectBasicAccountingInformation)
	memory := query[windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION](t, windows.JobObjectExtendedLimitInformation)
	exit := wire.Exit{Code: state.ExitCode(), CPU: time.Duration(used.user+used.kernel) * 100, MaxRSS: int64(memory.PeakProcessMemoryUsed)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.killed && exit.Code == killedCode {
		exit.Signal = int(syscall.SIGKILL)
	}
	return exit
}
