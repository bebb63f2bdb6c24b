package direct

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

// tree is a job object. Windows ends it when its handle closes, so it does not outlive the server however that ends.
type tree struct {
	mu     sync.Mutex
	job    windows.Handle // 0 once closed
	killed bool
}

func startTree(cmd *exec.Cmd) (*tree, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("make a job object: %w", err)
	}
	t := &tree{job: job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	var pinned runtime.Pinner // the call takes the address as a number, which would not follow a stack that moved
	pinned.Pin(&limits)
	defer pinned.Unpin()
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err == nil {
		err = cmd.Start()
	}
	if err == nil {
		if err = t.adopt(cmd.Process.Pid); err != nil {
			_, _ = cmd.Process.Kill(), cmd.Wait()
		}
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// adopt puts a suspended process in the job, and lets it run.
func (t *tree) adopt(pid int) error {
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
func query[T any](t *tree, class int32) T {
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

func (t *tree) empty() bool {
	return query[accounting](t, windows.JobObjectBasicAccountingInformation).active == 0
}

func (t *tree) kill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.killed = t.job != 0 && windows.TerminateJobObject(t.job, uint32(killedCode)) == nil || t.killed
}

// Windows has no way to ask a process on another console to end, so every request is a kill, and the exit says so.

func (t *tree) terminate(bool) { t.kill() }

func (t *tree) signal(syscall.Signal, *os.File) { t.kill() }

func (t *tree) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = windows.CloseHandle(t.job)
	t.job = 0
}

func (t *tree) exit(state *os.ProcessState) wire.Exit {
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
