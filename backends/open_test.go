package backends

import (
	"context"
	"io"
	"testing"

	"bulkhead/policy"
)

// terse is a backend that says no more than it is given to say.
type terse struct {
	fake
	report Report
	remote bool
}

func (s *terse) Report() Report { return s.report }

func (s *terse) Open(context.Context, Spec) (Sandbox, error) {
	if s.remote {
		return terseRemote{s}, nil
	}
	return s, nil
}

type terseRemote struct{ *terse }

func (terseRemote) Collect(func(io.Reader) error) error { return nil }
func (terseRemote) Fate() (why string, oom bool)        { return "", false }

func TestAReportHasNoNilMapAndAccountsForEveryGuarantee(t *testing.T) {
	everything := (&fake{has: policy.Guarantees()}).Report().Enforced
	for name, backend := range map[string]*terse{
		"nothing said":    {},
		"nothing missing": {report: Report{Enforced: everything}},
		"one gap":         {report: Report{Missing: map[policy.Guarantee]Gap{policy.Network: {Reason: "too old"}}}},
		"remote":          {remote: true},
	} {
		sandbox, _, err := Select(t.Context(), []Backend{backend}, Spec{})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _, remote := sandbox.(RemoteSandbox); remote != backend.remote {
			t.Errorf("%s: the sandbox is a %T", name, sandbox)
		}
		report := sandbox.Report()
		if report.Enforced == nil || report.Missing == nil {
			t.Errorf("%s: %#v", name, report)
		}
		for _, g := range policy.Guarantees() {
			stated, wasStated := backend.report.Missing[g]
			switch {
			case report.Enforced[g] != backend.report.Enforced[g], wasStated && report.Missing[g] != stated:
				t.Errorf("%s: the backend's word on %s was changed", name, g)
			case !g.IsLimit() && (report.Enforced[g] == "") == (report.Missing[g].Reason == ""):
				t.Errorf("%s: %s is both enforced and missing, or neither", name, g)
			}
		}
	}
}

func TestASandboxWithAWholeReportKeepsItsType(t *testing.T) {
	backend := &fake{has: []policy.Guarantee{policy.Cleanup}}
	if sandbox, err := Open(t.Context(), backend, Spec{}); sandbox != Sandbox(backend) {
		t.Errorf("got %T, %v", sandbox, err)
	}
}
