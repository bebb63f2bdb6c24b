package executor

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/uuid"

	"bulkhead/backends"
	"bulkhead/internal/engine"
	"bulkhead/internal/jobs"
	"bulkhead/internal/record"
	"bulkhead/internal/web"
)

// What history keeps of a request, so that an execution can still be read after a restart.
const (
	labelLimit      = "executor_max_output"
	labelNoStderr   = "executor_no_stderr"
	labelEvaluation = "executor_evaluation"
)

type server struct {
	engine   runner
	history  history
	starting sync.Map // the ids that history does not hold yet
}

// Handler serves the routes under /v1/exec. It checks no token: put it behind a web.Gate.
func Handler(e *engine.Engine) http.Handler {
	s := &server{engine: e, history: e.History}
	mux := http.NewServeMux()
	route := func(pattern string, status int, answer func(*http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if body, err := answer(r); err != nil {
				fail(w, err)
			} else {
				web.JSON(w, status, body)
			}
		})
	}
	route("POST /v1/exec", http.StatusAccepted, s.start)
	route("GET /v1/exec/{id}", http.StatusOK, func(r *http.Request) (any, error) { return s.state(r.PathValue("id")) })
	route("GET /v1/exec/{id}/outputs", http.StatusOK, func(r *http.Request) (any, error) {
		state, err := s.state(r.PathValue("id"))
		return state.Outputs, err
	})
	route("POST /v1/exec/{id}/kill", http.StatusOK, s.kill)
	mux.HandleFunc("GET /v1/exec/{id}/sse", s.follow)
	route("/", 0, func(*http.Request) (any, error) {
		return nil, backends.Refuse("not_found", "POST to /v1/exec, then GET /v1/exec/ID", "there is no such route")
	})
	return mux
}

func fail(w http.ResponseWriter, err error) {
	refusal := backends.AsRefusal(err)
	body, status := failure{Error: refusal.Message, Code: refusal.Code, Fix: refusal.Fix}, http.StatusBadRequest
	if refused, ok := errors.AsType[*engine.Refused](err); ok {
		body.Receipt = &refused.Receipt
	}
	switch refusal.Code {
	case "not_found":
		status = http.StatusNotFound
	case "too_many_jobs", "shutting_down":
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "1")
	case "failed", "audit_failed", "sandbox_lost", "output_unavailable":
		status = http.StatusInternalServerError
	}
	web.JSON(w, status, body)
}

// decode takes an empty body for an empty object.
func decode(r *http.Request, v any) error {
	data, err := io.ReadAll(io.LimitReader(r.Body, MaxRequest+1))
	if len(data) > MaxRequest {
		return errTooLarge()
	}
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, v)
	}
	if err != nil {
		return backends.Refuse("bad_argument", "send one JSON object", "the request cannot be read: %v", err)
	}
	return nil
}

func errTooLarge() error {
	return backends.Refuse("too_large", "put large input in a file in the executor's workspace", "the request is over the executor's limit of %d KiB", MaxRequest>>10)
}

// jobID keeps the names that clients choose apart from those of every other job, in any workspace that shares the history.
func (s *server) jobID(executionID string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(s.engine.Workspace()+"\x00"+executionID)))
}

func (r Request) validate() error {
	const month = 30 * 24 * 60 * 60
	switch {
	case len(r.ExecutionID) > 128 || r.ExecutionID == "." || r.ExecutionID == "..":
		return backends.Refuse("bad_argument", "use a UUID, or leave it out", "execution_id must fit in a URL's path, in at most 128 bytes")
	case r.TimeoutSeconds < 0 || r.TimeoutSeconds > month:
		return backends.Refuse("bad_argument", "give a time above zero", "timeout_seconds is negative, or over 30 days")
	case r.MaxOutputSize < 0 || r.MaxOutputSize > MaxOutput:
		return backends.Refuse("bad_argument", "give a size in that range", "max_output_size is not between 1 and %d", MaxOutput)
	}
	return nil
}

func (r Request) forEngine(id string) engine.Request {
	timeout := max(time.Millisecond, time.Duration(cmp.Or(r.TimeoutSeconds, 60)*float64(time.Second)))
	request := engine.Request{ID: id, Command: r.Command, Cwd: r.WorkingDirectory, Timeout: timeout, Labels: map[string]string{
		labelLimit:      strconv.Itoa(cmp.Or(r.MaxOutputSize, 5<<20)),
		labelNoStderr:   strconv.FormatBool(r.CaptureStderr != nil && !*r.CaptureStderr),
		labelEvaluation: string(r.SafetyEvaluation),
	}}
	for _, name := range slices.Sorted(maps.Keys(r.Environment)) {
		request.Env = append(request.Env, name+"="+r.Environment[name])
	}
	if r.InputData != "" {
		request.Stdin = strings.NewReader(r.InputData)
	}
	return request
}

func (s *server) start(r *http.Request) (any, error) {
	var request Request
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	if err := request.validate(); err != nil {
		return nil, err
	}
	name := cmp.Or(request.ExecutionID, uuid.NewString())
	id := s.jobID(name)
	duplicate := backends.Refuse("duplicate_id", "read that execution, or use a new id", "execution %q was started before, and does not run again", name)
	if _, taken := s.starting.LoadOrStore(id, true); taken {
		return nil, duplicate
	}
	defer s.starting.Delete(id)
	// A refused command never ran, so it may be sent again.
	if receipt, err := s.history.Receipt(id); err == nil && receipt.Outcome.Status != jobs.Refused {
		return nil, duplicate
	}
	job, err := s.engine.Start(r.Context(), request.forEngine(id))
	if err != nil {
		return nil, err
	}
	return map[string]any{"execution_id": name, "status": Running, "receipt": job.Receipt()}, nil
}

func (s *server) state(name string) (State, error) {
	id := s.jobID(name)
	stored, err := s.history.Record(id)
	if err != nil {
		return State{}, errUnknown(name)
	}
	// The receipt is read first, so that a state which says "ended" has all of the output.
	receipt, err := s.history.Receipt(id)
	if err != nil {
		return State{}, err
	}
	state := State{Outputs: Outputs{ExecutionID: name}, Command: receipt.Command, Status: Failed, ExitCode: receipt.Outcome.ExitCode,
		CreatedAt: receipt.Started.UTC(), UpdatedAt: cmp.Or(receipt.Ended, receipt.Started).UTC(),
		SafetyEvaluation: json.RawMessage(stored.Labels[labelEvaluation]), Receipt: &receipt}
	if o := receipt.Outcome; o.Status == jobs.Running {
		state.Status, state.UpdatedAt = Running, time.Now().UTC()
	} else if o.Reason == jobs.Exit && o.ExitCode != nil && *o.ExitCode == 0 {
		state.Status = Completed
	}
	state.ExecutionTimeMS = max(0, state.UpdatedAt.Sub(state.CreatedAt).Milliseconds())
	limit, _ := strconv.Atoi(stored.Labels[labelLimit]) // our own
	state.Stdout = s.head(id, record.Stdout, limit, &state.Truncated)
	if stored.Labels[labelNoStderr] != "true" {
		state.Stderr = s.head(id, record.Stderr, limit, &state.Truncated)
	}
	return state, nil
}

func errUnknown(name string) error {
	return backends.Refuse("not_found", "use the id that starting it returned", "there is no execution %.128q", name)
}

// head returns the start of a stream, and sets truncated if there was more: past the limit, or no longer retained.
func (s *server) head(id, stream string, limit int, truncated *bool) string {
	chunk, err := s.history.Output(id, stream, 0, limit)
	*truncated = *truncated || err != nil || chunk.Total > int64(len(chunk.Data))
	if chunk.Total > int64(len(chunk.Data)) {
		chunk.Data = chunk.Data[:jobs.WholeRunes(chunk.Data)]
	}
	return string(chunk.Data)
}

func (s *server) kill(r *http.Request) (any, error) {
	var request Kill
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	signals := map[string]syscall.Signal{"SIGHUP": syscall.SIGHUP, "SIGINT": syscall.SIGINT, "SIGQUIT": syscall.SIGQUIT, "SIGKILL": syscall.SIGKILL, "SIGTERM": syscall.SIGTERM}
	name, signal := r.PathValue("id"), "SIG"+strings.TrimPrefix(strings.ToUpper(cmp.Or(request.Signal, "TERM")), "SIG")
	if signals[signal] == 0 {
		return nil, backends.Refuse("bad_argument", "use one of "+strings.Join(slices.Sorted(maps.Keys(signals)), ", "), "the signal %.40q cannot be sent", request.Signal)
	}
	receipt, err := s.history.Receipt(s.jobID(name))
	if err != nil {
		return nil, errUnknown(name)
	}
	job := s.engine.Job(receipt.ID)
	if receipt.Outcome.Status != jobs.Running {
		return Killed{Success: true, Message: "the execution has already ended", ExecutionID: name}, nil
	} else if job == nil {
		return nil, backends.Refuse("other_server", "send it to the executor that started it", "execution %q belongs to another server", name)
	}
	if err := s.engine.Signal(job, signals[signal]); err != nil && !request.Force {
		return nil, err
	}
	if request.Force {
		select {
		case <-job.Done():
		case <-time.After(jobs.Grace):
			_ = s.engine.Signal(job, syscall.SIGKILL) // never refused
		}
	}
	return Killed{Success: true, SignalSent: signal, ExecutionID: name}, nil
}
