//go:build tools && toolchains

package tools

import (
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"bulkhead/test/harness"
)

// suite is somebody else's tests, which know nothing of Bulkhead.
type suite struct {
	programs string
	build    string // on the host
	run      string
	passed   *regexp.Regexp // finds the name of each case that passed
}

func goSuite(pkg string) suite {
	return suite{
		programs: "go",
		build:    "go test -c -o suite " + pkg,
		run:      `suite=$PWD/suite; cd "$(go env GOROOT)/src/` + pkg + `"; "$suite" -test.short -test.v`,
		passed:   regexp.MustCompile(`(?m)^--- PASS: (\S+)`),
	}
}

// pythonRunner gives each success a line of its own, since the tests' children write into the middle of unittest's.
// It leaves out the tests of VSOCK, which is no loopback, and on which they hang in some virtual machines.
const pythonRunner = `import unittest
class Result(unittest.TextTestResult):
    def addSuccess(self, test): print("\npassed", test.id(), flush=True)
class Loader(unittest.TestLoader):
    def getTestCaseNames(self, case): return [] if "VSOCK" in case.__name__ else super().getTestCaseNames(case)
unittest.main(module=None, testLoader=Loader(), testRunner=unittest.TextTestRunner(resultclass=Result))`

var passedLine = regexp.MustCompile(`(?m)^passed (\S+)`)

func pythonSuite(name string) suite {
	return suite{run: "/usr/bin/python3 -c '" + pythonRunner + "' test." + name, passed: passedLine}
}

var suites = map[string]suite{
	"Go os":                   goSuite("os"),
	"Go exec":                 goSuite("os/exec"),
	"Go syscall":              goSuite("syscall"),
	"Go net":                  goSuite("net"),
	"Go httptest":             goSuite("net/http/httptest"),
	"CPython os":              pythonSuite("test_os"),
	"CPython socket":          pythonSuite("test_socket"),
	"CPython subprocess":      pythonSuite("test_subprocess"),
	"CPython multiprocessing": pythonSuite("test_multiprocessing_fork"),
	"PostgreSQL": {
		programs: "initdb",
		run: `data=$(mktemp -d); initdb -D "$data" && pg_ctl -D "$data" -o "-k $data" -l "$data/log" -w start &&
			psql -h 127.0.0.1 -Atc "select 'passed tcp'" postgres && psql -h "$data" -Atc "select 'passed unix'" postgres
			pg_ctl -D "$data" stop; rm -r "$data"`,
		passed: passedLine,
	},
}

// knownLosses are the cases that cannot pass inside.
var knownLosses = []string{
	"TestPidFDClone3",  // a filter cannot see the flags of clone3, which could make namespaces, so every sandbox lacks it
	"TestMultiPathTCP", // its further paths would leave the private loopback
}

func TestOtherPeoplesSuitesPassWithoutNamespaces(t *testing.T) {
	harness.Patience = max(harness.Patience, 10*time.Minute)
	for name, s := range suites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := homeMachine(t, unmounted, s.programs, nil)
			m.onHost(s.build)
			m.view = append(m.view, "--unshare-net", "--uid", "65534", "--gid", "65534")
			script := "(" + s.run + ") 2>&1 </dev/null || true"
			onHost := s.passedIn(m.succeed("/bin/bash", "-c", script))
			output := m.inside(script)
			inside := s.passedIn(output)
			lost := slices.DeleteFunc(slices.Sorted(maps.Keys(onHost)), func(name string) bool { return inside[name] })
			t.Logf("%d cases pass on the host, and %d of those do not inside", len(onHost), len(lost))
			lost = slices.DeleteFunc(lost, func(name string) bool { return slices.Contains(knownLosses, name) })
			if len(lost) > 0 || len(onHost) == 0 {
				t.Errorf("lost inside: %v\n%s", lost, output[max(0, len(output)-8000):])
			}
		})
	}
}

func (s suite) passedIn(output string) map[string]bool {
	names := map[string]bool{}
	for _, match := range s.passed.FindAllStringSubmatch(output, -1) {
		names[match[1]] = true
	}
	return names
}
