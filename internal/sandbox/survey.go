package sandbox

import (
	"context"
	"errors"

	"bulkhead/backends"
	"bulkhead/backends/launch"
	"bulkhead/internal/denials"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// Finding is what one backend can do on this host.
type Finding struct {
	Backend     string
	Isolates    bool
	Unavailable *backends.Gap
	Report      backends.Report
}

// Survey opens a sandbox under stated on every backend, and reports the evidence of each. stated is the pool's policy
// before any backend has fitted it to another machine.
func (p *Pool) Survey(ctx context.Context, stated policy.Policy) ([]Finding, error) {
	m := p.manager
	if launch.CheckPlatform(stated) != nil { // there is no sandbox to prepare, and each backend says why
		stated = policy.Policy{Workspace: stated.Workspace, Unconfined: true}
	}
	setup := workspace.Resolve(stated, m.config.Dirs)
	m.cgroups.open()
	if err := setup.Prepare(); err != nil {
		return nil, err
	}
	var findings []Finding
	for _, backend := range m.config.Backends {
		finding := Finding{Backend: backend.Name(), Isolates: backend.Isolates()}
		report, err := p.probe(ctx, backend, setup.Policy)
		if unavailable, ok := errors.AsType[*backends.Unavailable](err); ok {
			finding.Unavailable = &unavailable.Gap
		} else if err != nil {
			return nil, err
		} else {
			finding.Report = m.cgroups.possibleLimits(report)
		}
		findings = append(findings, finding)
	}
	return findings, nil
}

// probe opens a sandbox on one backend, for its report.
func (p *Pool) probe(ctx context.Context, backend backends.Backend, local policy.Policy) (backends.Report, error) {
	m := p.manager
	spec := backends.Spec{Policy: local}
	isRemote := m.remoteOf(local) != nil && backend.Name() == local.Backend
	if isRemote {
		spec.Policy = p.Fitted()
	}
	if spec.Policy.Access == policy.Review {
		area, lease, err := m.config.Review.Lease(ctx, p)
		if err != nil {
			return backends.Report{}, err
		}
		defer lease.End()
		spec.Upper, spec.Work = area.Upper(), area.Work()
	}
	if isRemote {
		copying, _, err := m.backendsFor(spec.Policy)
		if err != nil {
			return backends.Report{}, err
		}
		backend = copying[0]
	}
	opened, err := backends.Open(ctx, backend, spec)
	if err != nil {
		return backends.Report{}, err
	}
	defer opened.Close()
	return opened.Report(), nil
}

// Explainer answers for the policy as the next sandbox would get it. It opens none.
func (p *Pool) Explainer() (*denials.Explainer, error) {
	if err := launch.CheckPlatform(p.Policy()); err != nil {
		return nil, err
	}
	setup := workspace.Resolve(p.Policy(), p.manager.config.Dirs)
	return denials.New(setup.Policy), setup.Prepare() // only what exists can be granted
}
