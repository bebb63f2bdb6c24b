// Command table writes docs/guarantees.md from the files that the conformance suite leaves in BULKHEAD_TEST_RESULTS.
//
//	go run ./test/vm/table DIR >docs/guarantees.md
//
// DIR holds one folder for each machine, as `go run ./test/vm -results DIR` leaves it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"bulkhead/policy"
)

// result is the suite's finding for one target and user.
type result struct {
	Version      int
	Kernel       string
	Target, User string
	Passed       bool
	Refusal      string
	Backend      string
	Enforced     map[policy.Guarantee]string

	machine string
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: table DIR")
		os.Exit(2)
	}
	results, err := load(os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, "table:", err)
		os.Exit(1)
	}
	fmt.Print(page(results))
}

func load(dir string) (results []result, err error) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*", "conformance-*.json"))
	if len(paths) == 0 {
		return nil, errors.New("no results in " + dir + "; make them with `go run ./test/vm -results DIR`")
	}
	for _, path := range paths {
		r := result{machine: filepath.Base(filepath.Dir(path))}
		text, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(text, &r)
		}
		if err == nil && r.Version != 1 {
			err = fmt.Errorf("it has version %d, and this reads version 1", r.Version)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		results = append(results, r)
	}
	return results, nil
}
