package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const qemu = "qemu-system-x86_64"

//go:embed init.sh
var initScript []byte

// The kernel patches its own code by way of a breakpoint. Under emulation the other processor, on rare occasions, still runs that
// after it has been taken out, and the guest panics.
var errEmulation = errors.New("the guest's kernel met a breakpoint that the emulator had kept")

// boot runs one row in a new guest, whose disk starts as a copy of work/root.
func boot(ctx context.Context, work string, r row, o options) error {
	linux, err := kernel(ctx, r.Kernel)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(work, "guest-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := buildInitramfs(ctx, dir, linux); err != nil {
		return err
	}
	root := filepath.Join(work, "root")
	if err := os.WriteFile(filepath.Join(root, "etc/bulkhead-test-guest"), []byte(r.Name), 0o644); err != nil {
		return err
	}
	if err := execute(ctx, dir, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, "disk", "4G"); err != nil {
		return err
	}
	results := filepath.Join(dir, "results")
	if err := os.Mkdir(results, 0o755); err != nil {
		return err
	}

	guestCtx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	cmd := exec.CommandContext(guestCtx, qemu, qemuArgs(linux, r, o.accel)...)
	var printed strings.Builder
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, io.MultiWriter(console{}, &printed), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", qemu, errors.Join(guestCtx.Err(), err))
	}
	if o.accel == "tcg" && strings.Contains(printed.String(), "Oops: int3") {
		return errEmulation
	}

	if err := os.MkdirAll(o.results, 0o755); err != nil {
		return err
	}
	if err := execute(ctx, "", "cp", "-RT", results, filepath.Join(o.results, r.Name)); err != nil {
		return err
	}
	status, err := os.ReadFile(filepath.Join(dir, "status"))
	if err != nil {
		return err
	}
	return verdict(string(status))
}

// verdict judges what the guest wrote to its second serial port. QEMU's own status says
// nothing: it is 0 after a kernel panic too.
func verdict(status string) error {
	switch status = strings.TrimSpace(status); status {
	case "0":
		return nil
	case "":
		return errors.New("the guest stopped without reporting a status")
	default:
		return fmt.Errorf("the guest reported status %s", status)
	}
}

func buildInitramfs(ctx context.Context, dir, linux string) error {
	busybox, err := cached("busybox-static", func(dir string) error { return unpack(ctx, dir, "busybox-static") })
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "init"), initScript, 0o755); err != nil {
		return err
	}
	return execute(ctx, dir, "sh", "-ec",
		`cp -R "$1/files/bin" "$2/modules" .; find init bin modules | bin/busybox cpio -o -H newc >initramfs`, "-", busybox, linux)
}

func qemuArgs(linux string, r row, accel string) []string {
	start := "-- /bin/bash /opt/boot.sh"
	if r.Cgroups == "systemd" {
		start = "systemd.unit=bulkhead-test.service systemd.show_status=0 " +
			// These would spend minutes updating an /etc that lasts for one boot.
			"systemd.condition-needs-update=0 -- /usr/lib/systemd/systemd"
	}
	return []string{
		"-accel", accel, "-cpu", "qemu64", "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-no-reboot", "-nic", "none",
		"-serial", "stdio", "-serial", "file:status",
		"-kernel", filepath.Join(linux, "vmlinuz"), "-initrd", "initramfs",
		// Log level 1 shows a panic, and hides the OOM kills that the tests cause.
		"-append", "console=ttyS0 loglevel=1 panic=-1 no_timer_check cryptomgr.notests " + r.Boot + " " + start,
		"-drive", "file=disk,format=raw,if=virtio,cache=unsafe",
		"-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap",
		"-virtfs", "local,path=results,mount_tag=results,security_model=none",
	}
}

// console prints the guest's output without the carriage returns of its serial line.
type console struct{}

func (console) Write(p []byte) (int, error) {
	_, err := os.Stdout.WriteString(strings.ReplaceAll(string(p), "\r", ""))
	return len(p), err
}
