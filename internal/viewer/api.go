package viewer

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"

	"bulkhead/backends"
	"bulkhead/internal/alerts"
	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/changes"
	"bulkhead/internal/headtail"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/web"
	"bulkhead/policy"
)

// listed is how many jobs, alerts or records a page shows.
const listed = 200

func (v *Viewer) route(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", v.ServePage)
	mux.HandleFunc("GET /jobs/{id}", v.ServePage)
	mux.Handle("GET /static/", http.FileServerFS(static))
	mux.HandleFunc("GET /api/events", v.serveEvents)
	mux.HandleFunc("GET /api/jobs/{id}/stream", v.serveStream)
	for pattern, route := range map[string]struct {
		role   string
		answer func(*http.Request) (any, error)
	}{
		"GET /api/server":           {Watch, v.server},
		"GET /api/jobs":             {Watch, v.jobs},
		"GET /api/jobs/{id}":        {Watch, func(r *http.Request) (any, error) { return v.history.Receipt(r.PathValue("id")) }},
		"GET /api/changes":          {Watch, v.changes},
		"POST /api/jobs/{id}/stop":  {Control, v.stopJob},
		"POST /api/changes/{verb}":  {Control, v.settle},
		"GET /api/approvals":        {Control, func(*http.Request) (any, error) { list, _ := v.questions.List(); return list, nil }},
		"POST /api/approvals/{ref}": {Control, v.decide},
		// These two cover the user's other workspaces as well.
		"GET /api/audit":  {Control, func(*http.Request) (any, error) { return audit.Recent(v.log.Dir(), listed) }},
		"GET /api/alerts": {Control, func(*http.Request) (any, error) { return v.log.Alerts().List(alerts.Filter{Limit: listed}) }},
		"POST /api/alerts/{id}/acknowledge": {Control, func(r *http.Request) (any, error) {
			return v.log.Alerts().Acknowledge(r.PathValue("id"), v.engine.Config().User)
		}},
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

const watchOnly = "this link can only watch; the one that Bulkhead printed when it started can control"

func fail(w http.ResponseWriter, err error) {
	status := http.StatusConflict
	if backends.AsRefusal(err).Code == "unknown_job" {
		status = http.StatusNotFound
	}
	web.JSON(w, status, map[string]string{"error": err.Error()})
}

func decode(r *http.Request, body any) error {
	decoder := json.NewDecoder(io.LimitReader(r.Body, 1<<20))
	decoder.DisallowUnknownFields()
	return decoder.Decode(body)
}

func (v *Viewer) server(*http.Request) (any, error) {
	var guarantees [][2]string
	for _, g := range policy.Guarantees() {
		guarantees = append(guarantees, [2]string{string(g), g.Meaning()})
	}
	return map[string]any{"workspace": v.engine.Workspace(), "profile": v.engine.Policy().Profile, "guarantees": guarantees}, nil
}

func (v *Viewer) jobs(r *http.Request) (any, error) {
	records, total, err := v.history.Jobs(store.Filter{Query: r.FormValue("query"), Status: r.FormValue("status"), Limit: listed})
	for i := range records {
		records[i].Receipt, records[i].Labels, records[i].Command = nil, nil, fmt.Sprintf("%.300s", records[i].Command)
	}
	return map[string]any{"jobs": append([]store.Record{}, records...), "total": total}, err
}

func (v *Viewer) stopJob(r *http.Request) (any, error) {
	job := v.engine.Job(r.PathValue("id"))
	if job == nil {
		return nil, &backends.Refusal{Code: "unknown_job", Message: "this server is not running that job"}
	}
	v.engine.Signal(job, syscall.SIGTERM)
	return true, nil
}

func (v *Viewer) decide(r *http.Request) (any, error) {
	var answer struct{ Approved, Lasting bool }
	if err := decode(r, &answer); err != nil {
		return nil, err
	}
	return true, v.questions.Decide(r.PathValue("ref"), authorize.Answer{Approved: answer.Approved, Lasting: answer.Lasting, Via: "viewer"})
}

// review is the pending changes as a person was shown them.
type review struct {
	Changes []changes.Change `json:"changes"`
	Total   int              `json:"total"`
	Diff    string           `json:"diff"`
	Cut     bool             `json:"cut"` // Diff is only the start
	Digest  string           `json:"digest"`
}

// maxDiff is how much of the diff a page shows.
const maxDiff = 1 << 20

func (v *Viewer) review() (review, error) {
	list, err := v.tracker.Pending()
	if err != nil {
		return review{}, err
	}
	digest := sha256.New()
	patch := &headtail.Buffer{HeadLimit: maxDiff}
	_, _ = fmt.Fprint(digest, list)
	err = v.tracker.Diff(io.MultiWriter(digest, patch))
	shown, _, omitted := patch.Ends()
	return review{Changes: append([]changes.Change{}, list[:min(len(list), 10*listed)]...), Total: len(list), Diff: string(shown), Cut: omitted > 0,
		Digest: fmt.Sprintf("%x", digest.Sum(nil))}, err
}

func (v *Viewer) changes(*http.Request) (any, error) { return v.review() }

// settle applies or discards, provided that what is pending is still what the person saw.
func (v *Viewer) settle(r *http.Request) (any, error) {
	var request struct {
		Paths  []string
		Digest string
	}
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	if now, err := v.review(); err != nil {
		return nil, err
	} else if now.Digest != request.Digest {
		return nil, errors.New("the pending changes are no longer those that you were shown; look at them again")
	}
	switch r.PathValue("verb") {
	case "apply":
		result, err := v.tracker.Apply("viewer", request.Paths...)
		return map[string]int{"applied": len(result.Applied), "held": len(result.Held)}, err
	case "discard":
		return true, v.tracker.Discard("viewer", request.Paths...)
	}
	return nil, errors.New("changes can be applied or discarded")
}
