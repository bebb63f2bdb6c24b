package main

import (
	"context"
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

//go:embed root
var skeleton embed.FS

// stage builds into dir all that guest.sh needs for the rows.
func stage(ctx context.Context, dir string, rows []row, o options) error {
	if err := os.MkdirAll(filepath.Join(dir, "rows"), 0o755); err != nil {
		return err
	}
	var packages []string
	for _, r := range rows {
		packages = append(packages, r.Packages...)
		if err := os.WriteFile(filepath.Join(dir, "rows", r.Name), []byte(r.script(o)), 0o644); err != nil {
			return err
		}
	}
	slices.Sort(packages)

	steps := [][]string{{"cp", "-R", "vagrant/guest.sh", "vagrant/service.sh", "deploy/systemd", dir}}
	if exists("cmd/bulkhead") {
		steps = append(steps, []string{"go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "bin/bulkhead"), "./cmd/bulkhead"})
	}
	for _, pkg := range slices.Compact(packages) {
		home := filepath.Join(dir, "src", pkg)
		steps = append(steps, []string{"go", "test", "-c", "-tags=guest", "-ldflags=-w", "-o", filepath.Join(home, "package.test"), pkg})
		if data := filepath.Join(pkg, "testdata"); exists(data) {
			steps = append(steps, []string{"cp", "-R", data, home})
		}
	}
	for _, step := range steps {
		if err := execute(ctx, "", step...); err != nil {
			return err
		}
	}
	return nil
}

// buildRoot lays out the contents of a QEMU guest's disk.
func buildRoot(ctx context.Context, dir string, rows []row, o options) error {
	files, err := fs.Sub(skeleton, "root")
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, files); err != nil {
		return err
	}
	if err := execute(ctx, dir, "cp", "-a", "/etc/alternatives", "/etc/os-release", "etc"); err != nil {
		return err
	}
	wanted := []string{"bubblewrap", "git", "runc", "crun", "busybox-static"}
	if slices.ContainsFunc(rows, func(r row) bool { return r.Cgroups == "systemd" }) {
		wanted = append(wanted, "systemd", "dbus", "dbus-user-session", "curl")
	}
	for _, r := range rows {
		wanted = append(wanted, confiners[r.Confine]...)
	}
	if err := unpackMissing(ctx, filepath.Join(dir, "extra"), wanted); err != nil {
		return err
	}
	return stage(ctx, filepath.Join(dir, "opt/stage"), rows, o)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
