package viewer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"bulkhead/backends"
	"bulkhead/internal/web"
	"bulkhead/policy"
)

// listed is how many jobs, alerts or records a page shows.
const listed = 200

// via is how the audit log names this front end.
const via = "viewer"

func (v *Viewer) route(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", v.ServePage)
	mux.HandleFunc("GET /jobs/{id}", v.ServePage)
	mux.Handle("GET /static/", http.FileServerFS(static))
	mux.HandleFunc("GET /api/events", v.serveEvents)
	mux.HandleFunc("GET /api/jobs/{id}/stream", v.serveStream)
	mux.HandleFunc("GET /api/jobs/{id}/output", v.serveDownload)
	for pattern, route := range map[string]struct {
		role   string
		answer func(*http.Request) (any, error)
	}{
		"GET /api/server":            {Watch, v.server},
		"GET /api/jobs":              {Watch, v.jobs},
		"GET /api/jobs/{id}":         {Watch, v.receipt},
		"GET /api/jobs/{id}/log":     {Watch, v.logPage},
		"GET /api/jobs/{id}/changes": {Watch, v.jobChanges},
		"GET /api/changes":           {Watch, v.pending},

		"POST /api/jobs/{id}/stop":      {Control, v.stopJob},
		"POST /api/jobs/{id}/take-over": {Control, v.takeOver},
		"POST /api/jobs/{id}/hand-back": {Control, v.handBack},
		"POST /api/jobs/{id}/undo":      {Control, v.undo},
		"GET /api/takeovers":            {Control, v.takeovers},
		"POST /api/changes/{verb}":      {Control, v.settle},
		"GET /api/approvals":            {Control, v.approvals},
		"POST /api/approvals/{ref}":     {Control, v.decide},
		"GET /api/grants":               {Control, v.grants},
		"POST /api/grants/allow":        {Control, v.allow},
		"POST /api/grants/revoke":       {Control, v.revoke},

		// These cover the user's other workspaces as well.
		"GET /api/audit":                    {Control, v.auditPage},
		"GET /api/audit/verify":             {Control, v.verifyAudit},
		"GET /api/alerts":                   {Control, v.listAlerts},
		"POST /api/alerts/{id}/acknowledge": {Control, v.acknowledge},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if route.role == Control && web.Role(r.Context()) != Control {
				web.JSON(w, http.StatusForbidden, map[string]string{"error": watchOnly})
			} else if body, err := route.answer(r); err != nil {
				fail(w, err)
			} else {
				web.JSON(w, http.StatusOK, body)
			}
		})
	}
}

const watchOnly = "this link can only watch; `bulkhead viewer` opens one that can control"

// fail gives the page an error with its code. A refusal's own words come apart too, since its fix may name a flag where
// the page has a button.
func fail(w http.ResponseWriter, err error) {
	refusal := backends.AsRefusal(err)
	status := http.StatusConflict
	if refusal.Code == "unknown_job" {
		status = http.StatusNotFound
	}
	web.JSON(w, status, map[string]string{"error": err.Error(), "code": refusal.Code, "cause": refusal.Message})
}

func decode(r *http.Request, body any) error {
	decoder := json.NewDecoder(io.LimitReader(r.Body, 1<<20))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(body); err != nil {
		return fmt.Errorf("the request cannot be read (%w); reload the page", err)
	}
	return nil
}

func (v *Viewer) server(*http.Request) (any, error) {
	var guarantees [][2]string
	for _, g := range policy.Guarantees() {
		guarantees = append(guarantees, [2]string{string(g), g.Meaning()})
	}
	p := v.engine.Policy()
	return map[string]any{"workspace": v.engine.Workspace(), "profile": p.Profile, "reviewing": p.Access == policy.Review, "guarantees": guarantees}, nil
}

// count reads a number of the query, which is zero if it is absent.
func count(r *http.Request, name string) (int64, error) {
	n, err := strconv.ParseUint(cmp.Or(r.FormValue(name), "0"), 10, 62)
	if err != nil {
		return 0, fmt.Errorf("%s is %.40q; give a whole number from 0 up", name, r.FormValue(name))
	}
	return int64(n), nil
}
