// Command packaging writes what ships beside the binary: the manual page, completions, licences and docs. GoReleaser runs
// it from the root of the checkout, and makes the archives and packages; see .goreleaser.yaml.
//
//	packaging -version 1.2.0 -date SECONDS -out DIR OS...
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// release is one run's settings.
type release struct {
	version string
	// date stands for the time everywhere, so that a commit always gives the same bytes.
	date time.Time
}

func main() {
	log.SetFlags(0)
	version := flag.String("version", "0.0.0-dev", "the version to stamp")
	date := flag.Int64("date", 0, "the time to stamp, in seconds since 1970")
	out := flag.String("out", ".cache/release", "where to write a folder for each system")
	flag.Parse()
	r := release{version: *version, date: time.Unix(max(*date, 0), 0)}
	if err := r.write(*out, flag.Args()); err != nil {
		log.Fatal("packaging: ", err)
	}
}

func (r release) write(out string, systems []string) error {
	if !regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`).MatchString(r.version) {
		return fmt.Errorf("%q is not a version; write one such as 1.2.0 or 1.2.0-rc.1", r.version)
	}
	for _, system := range systems {
		dir := filepath.Join(out, system)
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := r.furnish(dir, []string{"GOOS=" + system, "CGO_ENABLED=0"}); err != nil {
			return fmt.Errorf("%s: %w", system, err)
		}
	}
	return nil
}

func output(env []string, name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s %s: %w\n%s%s", name, args[0], err, out, failed.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}
