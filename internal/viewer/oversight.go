package viewer

import (
	"errors"
	"net/http"

	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/engine"
	"bulkhead/internal/grants"
)

// This file answers for the pages that only the control token sees: approvals, grants, alerts and the audit log.

func (v *Viewer) approvals(*http.Request) (any, error) {
	list, _ := v.questions.List()
	return list, nil
}

func (v *Viewer) decide(r *http.Request) (any, error) {
	var answer struct{ Approved, Lasting bool }
	if err := decode(r, &answer); err != nil {
		return nil, err
	}
	err := v.questions.Decide(r.PathValue("ref"), authorize.Answer{Approved: answer.Approved, Lasting: answer.Lasting, Via: via})
	if errors.Is(err, authorize.ErrUnknown) { // whose words are for the agent
		err = errors.New("your answer came too late: the request was withdrawn, has expired or was answered elsewhere")
	}
	return true, err
}

func (v *Viewer) grants(*http.Request) (any, error) { return v.engine.Grants(), nil }

// allow makes the grant of a denial's command, until the server ends.
func (v *Viewer) allow(r *http.Request) (any, error) {
	var request struct{ Command string }
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	grant, err := grants.ParseCommand(request.Command)
	if err != nil {
		return nil, err
	}
	notes, err := v.engine.Allow(engine.Allowing{Grants: []grants.Grant{grant}, Via: via})
	return orEmpty(notes), err
}

func (v *Viewer) revoke(r *http.Request) (any, error) {
	var grant grants.Grant
	if err := decode(r, &grant); err != nil {
		return nil, err
	}
	notes, err := v.engine.Revoke(engine.Allowing{Grants: []grants.Grant{grant}, Via: via})
	return orEmpty(notes), err
}

func (v *Viewer) listAlerts(*http.Request) (any, error) {
	list, err := v.log.Alerts().List(alerts.Filter{Limit: listed})
	if err != nil {
		return nil, err
	}
	suppressed, err := v.log.Alerts().Suppressions()
	auditing, alerting := v.log.Settings()
	return map[string]any{"alerts": orEmpty(list), "suppressed": suppressed, "on": auditing.On() && alerting.On()}, err
}

func (v *Viewer) acknowledge(r *http.Request) (any, error) {
	return v.log.Alerts().Acknowledge(r.PathValue("id"), v.engine.Config().User)
}

func (v *Viewer) auditPage(r *http.Request) (any, error) {
	before, err := count(r, "before")
	if err != nil {
		return nil, err
	}
	page, err := audit.Browse(v.log.Dir(), audit.Browsing{Query: r.FormValue("query"), Before: before, Limit: listed})
	for i := range page.Records { // the page has no place for these
		record := &page.Records[i]
		record.Receipt = nil
		record.Stdout, record.Stderr = "", ""
	}
	settings, _ := v.log.Settings()
	return map[string]any{"records": orEmpty(page.Records), "older": page.Older, "on": settings.On(), "level": settings.Level}, err
}

// verifyAudit checks the whole log. A fault in it is an answer, and no error.
func (v *Viewer) verifyAudit(*http.Request) (any, error) {
	var verdict struct {
		audit.Summary
		Fault string `json:"fault,omitempty"`
	}
	if audit.Exists(v.log.Dir()) {
		var err error
		if verdict.Summary, err = audit.Verify(v.log.Dir(), nil); err != nil {
			verdict.Fault = err.Error()
		}
	}
	return verdict, nil
}
