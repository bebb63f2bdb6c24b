package shellserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/executor"
	"bulkhead/internal/jobs/store"
	"bulkhead/internal/mcp"
	"bulkhead/internal/mcp/compat"
	"bulkhead/internal/viewer"
	"bulkhead/internal/web"
)

// startBackoffice serves the original's routes beside the viewer's, whose page takes the place of the original's.
func (t *Set) startBackoffice(ctx context.Context, e *engine.Engine) error {
	v, err := viewer.Start(ctx, e, viewer.Options{Address: t.backoffice, ControlToken: t.token, Routes: t.route, Refuse: refuse})
	if err != nil { // a second client's server finds the port taken, and must still run commands
		t.Say("the backoffice is off: %v (BACKOFFICE_PORT)", err)
	} else if t.token != "" {
		t.Say("the backoffice is at http://%s/, with the token in BACKOFFICE_TOKEN", v.Address())
	} else {
		t.Say("the backoffice is at %s", v.URL(viewer.Control, "/"))
	}
	return nil
}

func refuse(w http.ResponseWriter, _ *http.Request, status int, message string) {
	code := strings.ToUpper(strings.ReplaceAll(http.StatusText(status), " ", "_"))
	web.JSON(w, status, object{"error": object{"code": strings.TrimSuffix(code, "_SERVER_ERROR"), "message": message}})
}

// statusError is a failure with a status of its own.
type statusError struct {
	status int
	error
}

func (t *Set) statusFor(err error) int {
	if s, ok := errors.AsType[statusError](err); ok {
		return s.status
	} else if _, bad := errors.AsType[*mcp.BadArgument](err); bad {
		return http.StatusBadRequest
	} else if t.faultOf(err).Code == "RESOURCE_001" {
		return http.StatusNotFound
	}
	return http.StatusInternalServerError
}

func (t *Set) route(v *viewer.Viewer, mux *http.ServeMux) {
	// A route that has written its own response returns nothing.
	handle := func(method, path string, answer func(http.ResponseWriter, *http.Request) (any, error)) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if r.Method != method {
				w.Header().Set("Allow", method)
				refuse(w, r, http.StatusMethodNotAllowed, "use "+method)
			} else if body, err := answer(w, r); err != nil {
				refuse(w, r, t.statusFor(err), err.Error())
			} else if body != nil {
				web.JSON(w, http.StatusOK, body)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			refuse(w, r, http.StatusMethodNotAllowed, "use GET")
		} else {
			refuse(w, r, http.StatusNotFound, "there is no such route")
		}
	})
	mux.HandleFunc("GET /index.html", v.ServePage)
	for old, path := range map[string]string{"/main.js": "/static/main.js", "/styles.css": "/static/style.css"} {
		mux.HandleFunc("GET "+old, func(w http.ResponseWriter, r *http.Request) {
			r = r.Clone(r.Context())
			r.URL.Path = path
			mux.ServeHTTP(w, r)
		})
	}
	for path, answer := range map[string]func(*http.Request) (any, error){
		"/health": func(*http.Request) (any, error) {
			return object{"status": "ok", "service": "backoffice", "port": v.Address().Port}, nil
		},
		"/api/dashboard":               t.dashboard,
		"/api/history":                 asTool(t.queryHistory, "page,page_size,q=query,wd=working_directory,executed=was_executed,safety=safety_classification,date_from,date_to"),
		"/api/history/{id}":            t.historyEntry,
		"/api/executions":              asTool(t.listExecutions, "limit,status,q"),
		"/api/executions/{id}":         asTool(t.getExecution, "id=execution_id"),
		"/api/executions/{id}/outputs": asTool(t.listOutputs, "id=execution_id"),
		"/api/terminals":               asTool(t.listTerminals, "limit,status=status_filter,session_name_pattern"),
		"/api/terminals/{id}":          asTool(t.getTerminal, "id=terminal_id"),
		"/api/terminals/{id}/output":   asTool(t.terminalPage, pageQuery),
	} {
		handle(http.MethodGet, path, func(_ http.ResponseWriter, r *http.Request) (any, error) { return answer(r) })
	}
	handle(http.MethodGet, "/api/terminals/{id}/sse", t.followTerminal)
	for path, call := range map[string]func(w http.ResponseWriter, r *http.Request, id string) (any, error){
		"": func(_ http.ResponseWriter, r *http.Request, id string) (any, error) {
			return t.remote.Get(r.Context(), id)
		},
		"/outputs": func(_ http.ResponseWriter, r *http.Request, id string) (any, error) {
			return t.remote.Outputs(r.Context(), id)
		},
		"/sse": t.followRemote,
	} {
		handle(http.MethodGet, "/api/remote-exec/{id}"+path, t.relay(call))
	}
	handle(http.MethodPost, "/api/remote-exec/{id}/kill", t.relay(func(_ http.ResponseWriter, r *http.Request, id string) (any, error) {
		query := r.URL.Query()
		return t.remote.Kill(r.Context(), id, executor.Kill{Signal: query.Get("signal"), Force: query.Get("force") == "true"})
	}))
}

// asTool answers a request with a tool's handler.
func asTool[Arguments any](handle func(context.Context, *mcp.Call, Arguments) (any, error), names string) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		var a Arguments
		if err := decodeQuery(r, names, &a); err != nil {
			return nil, err
		}
		return handle(r.Context(), nil, a)
	}
}

// decodeQuery checks a query as a tool's arguments. names lists its keys, each with =ARGUMENT where the two differ.
func decodeQuery(r *http.Request, names string, into any) error {
	arguments := object{}
	for name := range strings.SplitSeq(names, ",") {
		key, argument, renamed := strings.Cut(name, "=")
		if !renamed {
			argument = key
		}
		value := r.URL.Query().Get(key)
		if key == "id" {
			value = r.PathValue(key)
		}
		scalars := []string{"page", "page_size", "limit", "executed", "start_line", "line_count", "include_ansi", "include_foreground_process"}
		if slices.Contains(scalars, key) && json.Valid([]byte(value)) {
			arguments[argument] = json.RawMessage(value)
		} else if value != "" {
			arguments[argument] = value
		}
	}
	raw, _ := json.Marshal(arguments) // each part is valid
	return mcp.Decode(raw, into, false)
}

func (t *Set) relay(call func(http.ResponseWriter, *http.Request, string) (any, error)) func(http.ResponseWriter, *http.Request) (any, error) {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		if t.remote == nil {
			return nil, statusError{http.StatusBadRequest, errors.New("there is no executor; set EXECUTION_BACKEND=remote")}
		}
		body, err := call(w, r, r.PathValue("id"))
		if err != nil && backends.AsRefusal(err).Code == "not_found" {
			return nil, statusError{http.StatusNotFound, err}
		} else if err != nil {
			return nil, statusError{http.StatusBadGateway, err}
		}
		return body, nil
	}
}

func (t *Set) historyEntry(r *http.Request) (any, error) {
	entries, err := t.entries()
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == r.PathValue("id") }); i >= 0 {
		return object{"entry": t.detail(entries[i], true)}, nil
	} else if err != nil {
		return nil, err
	}
	return nil, notFound("entry", r.PathValue("id"))
}

// processes lists this server's executions, newest first and without their output.
func (t *Set) processes(most int, status, query string) (list []executionRecord, total, matching int, err error) {
	records, err := t.records(mostRetained, func(r store.Record) bool { return r.Labels[labelServer] == t.serverID && hasOutput(r) })
	list = []executionRecord{}
	for _, stored := range records {
		if (status != "" && status != "all" && status != storedStatus(stored)) || !strings.Contains(strings.ToLower(stored.Command), strings.ToLower(query)) {
			continue
		} else if matching++; len(list) == most {
			continue
		}
		if receipt, err := t.history.Receipt(stored.ID); err == nil {
			r, _ := t.record(receipt, false) // its stored record has just been read
			list = append(list, r)
		}
	}
	return list, len(records), matching, err
}

type listExecutionsArguments struct {
	Limit  int    `json:"limit" default:"20" min:"1"`
	Status string `json:"status" enum:"running,completed,failed,timeout,all"`
	Query  string `json:"q"`
}

func (t *Set) listExecutions(_ context.Context, _ *mcp.Call, a listExecutionsArguments) (any, error) {
	list, total, matching, err := t.processes(min(a.Limit, 100), a.Status, a.Query)
	return object{"processes": list, "total_count": total, "filtered_count": matching}, err
}

func (t *Set) dashboard(r *http.Request) (any, error) {
	const tailBytes, mostTails = 4096, 10
	entries, noHistory := t.entries()
	files, noFiles := t.files()
	running, _, _, noRunning := t.processes(mostProcesses, "running", "")
	recent, _, _, noRecent := t.processes(10, "", "")
	terminals, noTerminals := t.listTerminals(r.Context(), nil, listTerminalsArguments{Limit: 100})
	executed, last, tails := 0, []entry{}, []object{}
	for i, e := range entries {
		if e.Executed {
			executed++
		}
		if i < 5 {
			last = append(last, t.detail(e, true))
		}
	}
	for _, x := range running[:min(mostTails, len(running))] {
		joined, _ := t.output(x.ID)
		tail, _ := joined.Read(max(0, joined.Size()-tailBytes), tailBytes) // an output that is gone has no tail
		tails = append(tails, object{"execution_id": x.ID, "command": x.Command, "status": x.Status, "output_tail": string(tail)})
	}
	if err := errors.Join(noHistory, noFiles, noRunning, noRecent, noTerminals); err != nil {
		return nil, fmt.Errorf("read history: %w", err)
	}
	return object{"timestamp": compat.Time(time.Now()), "terminals": terminals,
		"history":    object{"total_entries": len(entries), "with_evaluation": len(entries), "executed_true": executed, "last_5": last},
		"executions": object{"running_count": len(running), "running": running, "recent": recent, "running_output_tails": tails},
		"files": object{"total_files": len(files), "files_by_type": object{"combined": len(files)}, "total_size_bytes": totalSize(files),
			"average_file_size": totalSize(files) / int64(max(1, len(files)))}}, nil
}
