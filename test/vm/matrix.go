package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	matrixFile    = "vagrant/matrix.json"
	matrixVersion = 1
)

// row is one machine. docs/vm-matrix.md describes the fields.
type row struct {
	Name       string
	Kernel     string
	Boot       string
	Box        string
	VirtualBox string
	Cgroups    string
	Confine    string
	Lacks      []string
	Root       bool
	Packages   []string
	Run        string
	Targets    []string
}

// confiners are the programs that a row's tests can run under, each with the packages that it needs.
var confiners = map[string][]string{"apparmor": {"apparmor"}, "docker": {"docker.io"}}

func parseMatrix(text []byte) ([]row, error) {
	var m struct {
		Version  int
		Packages []string
		Run      string
		Rows     []row
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&m)
	if m.Version > matrixVersion {
		return nil, fmt.Errorf("version %d is newer than this runner, which reads %d", m.Version, matrixVersion)
	}
	if err != nil {
		return nil, err
	}
	for i := range m.Rows {
		r := &m.Rows[i]
		if r.Packages == nil {
			r.Packages = m.Packages
		}
		r.Run = cmp.Or(r.Run, m.Run)
		switch {
		case !filepath.IsLocal(r.Name) || r.Name == "." || strings.Contains(r.Name, "/"):
			return nil, fmt.Errorf("row %q: a name must suit a file", r.Name)
		case slices.ContainsFunc(m.Rows[:i], func(other row) bool { return other.Name == r.Name }):
			return nil, fmt.Errorf("row %q: the name is taken", r.Name)
		case (r.Kernel == "") == (r.Box == ""):
			return nil, fmt.Errorf("row %q: give either a kernel or a box", r.Name)
		case !slices.Contains([]string{"none", "v2", "v1", "systemd", "container"}, r.Cgroups):
			return nil, fmt.Errorf("row %q: cgroups must be none, v2, v1, systemd or container", r.Name)
		case r.Confine != "" && confiners[r.Confine] == nil:
			return nil, fmt.Errorf("row %q: confine must be apparmor or docker", r.Name)
		case len(r.Packages) == 0:
			return nil, fmt.Errorf("row %q: no packages to test", r.Name)
		}
		if r.Cgroups == "none" {
			r.Lacks = append(r.Lacks, "cgroups")
		}
	}
	return m.Rows, nil
}

// choose returns the named rows, or all, from those for Vagrant or those for QEMU.
func choose(all []row, names []string, boxes bool) ([]row, error) {
	var rows []row
	var known []string
	for _, r := range all {
		if (r.Box != "") == boxes {
			known = append(known, r.Name)
			if len(names) == 0 || slices.Contains(names, r.Name) {
				rows = append(rows, r)
			}
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no row %q; choose from %s", name, strings.Join(known, ", "))
		}
	}
	return rows, nil
}

// script renders the row as the shell variables that guest.sh reads.
func (r row) script(o options) string {
	user := "tester"
	if r.Root {
		user = "root"
	}
	flags := []string{
		"-test.run=" + cmp.Or(o.run, r.Run),
		"-test.bench=" + o.bench,
		"-test.benchtime=30x", // a second of emulation is too few rounds
		fmt.Sprint("-test.v=", o.verbose),
		fmt.Sprint("-test.timeout=", o.timeout*9/10), // a hung test prints its stacks before the guest is ended
	}
	return fmt.Sprintf("cgroups=%s\nconfine=%s\nuser=%s\npackages=(%s)\nflags=(%s)\nexport BULKHEAD_TEST_LACKS=%s BULKHEAD_TEST_TARGETS=%s CI=%s\n",
		r.Cgroups, r.Confine, user, quote(r.Packages...), quote(flags...), quote(strings.Join(r.Lacks, ",")),
		quote(cmp.Or(o.targets, strings.Join(r.Targets, ","))), quote(os.Getenv("CI")))
}

func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
