// Command vm runs the rows of vagrant/matrix.json that name a kernel, each in a QEMU guest that
// borrows the host's /usr. It needs a Debian 12 host, but neither root, boxes nor KVM.
//
//	go run ./test/vm [flags] [ROW...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

type options struct {
	results, stage, accel string
	run, bench, targets   string
	verbose               bool
	timeout               time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.results, "results", "", "copy each row's result files to `DIR`/ROW")
	flag.StringVar(&o.stage, "stage", "", "only build what a guest needs into `DIR`, for Vagrant")
	flag.StringVar(&o.accel, "accel", "tcg", "QEMU's accelerator: tcg or kvm")
	flag.StringVar(&o.run, "run", "", "run the tests that match `REGEXP`, in place of the row's choice")
	flag.StringVar(&o.targets, "targets", "", "run the conformance suite on this comma `LIST` of targets, in place of the row's choice")
	flag.StringVar(&o.bench, "bench", "", "also run the benchmarks that match `REGEXP`")
	flag.BoolVar(&o.verbose, "v", false, "list every test")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Minute, "time allowed to each guest")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "vm:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, names []string) error {
	text, err := os.ReadFile(matrixFile)
	if err != nil {
		return fmt.Errorf("%w; run this from the root of the repository", err)
	}
	all, err := parseMatrix(text)
	if err != nil {
		return fmt.Errorf("%s: %w", matrixFile, err)
	}
	rows, err := choose(all, names, o.stage != "")
	if err != nil {
		return err
	}
	if o.stage != "" {
		return stage(ctx, o.stage, rows, o)
	}

	os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin") // mke2fs
	for _, program := range []string{qemu, "mke2fs", "xz", "apt-get"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w; on Debian 12, install qemu-system-x86, e2fsprogs and xz-utils", err)
		}
	}
	work, err := os.MkdirTemp("", "bulkhead-vm-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if o.results == "" {
		o.results = filepath.Join(work, "results")
	}
	if err := buildRoot(ctx, filepath.Join(work, "root"), rows, o); err != nil {
		return err
	}

	var failed []string
	for _, r := range rows {
		start, verdict := time.Now(), "ok  "
		err := boot(ctx, work, r, o)
		if errors.Is(err, errEmulation) {
			fmt.Printf("%v; booting it once more\n", err)
			err = boot(ctx, work, r, o)
		}
		if err != nil {
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			fmt.Println(err)
			verdict, failed = "FAIL", append(failed, r.Name)
		}
		fmt.Printf("%s\tvm/%s\t%.0fs\n", verdict, r.Name, time.Since(start).Seconds())
	}
	if len(failed) > 0 {
		return fmt.Errorf("failed rows: %s", strings.Join(failed, ", "))
	}
	return nil
}

// output runs a program in dir and returns what it printed. Its complaints go into the error.
func output(ctx context.Context, dir string, argv ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "LC_ALL=C", "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, &stderr)
	}
	return out, nil
}

func execute(ctx context.Context, dir string, argv ...string) error {
	_, err := output(ctx, dir, argv...)
	return err
}
