package remote

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/metrics"

	"bulkhead/internal/web"
)

// metrics answers in Prometheus's text format. A tenant among others gets its own figures, and none of the process's.
func (s *server) metrics(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	role, shown := web.Role(r.Context()), s.tenants
	if t := s.byName[role]; t != nil {
		shown = []*tenant{t}
	}
	each := func(name, kind, help string, value func(*tenant) int64) {
		describe(w, name, kind, help)
		for _, t := range shown {
			fmt.Fprintf(w, "bulkhead_%s{tenant=%q} %d\n", name, cmp.Or(t.name, "default"), value(t)) // a name is plain ASCII
		}
	}
	each("jobs_running", "gauge", "Jobs that are starting or running.", func(t *tenant) int64 { return int64(t.engine.Load().Running) })
	each("jobs_limit", "gauge", "How many jobs may run at once.", func(t *tenant) int64 { return int64(t.engine.Config().Settings.Jobs.MaxRunning) })
	each("jobs_ended_total", "counter", "Jobs that ran and ended.", func(t *tenant) int64 { return t.engine.Load().Ended })
	each("jobs_refused_total", "counter", "Commands that were not started.", func(t *tenant) int64 { return t.engine.Load().Refused })
	each("sandboxes", "gauge", "Open sandboxes.", func(t *tenant) int64 { return int64(t.engine.Load().Sandboxes) })
	each("http_requests_open", "gauge", "Requests and streams in progress.", func(t *tenant) int64 { return t.calls.Load() + t.streams.Load() })
	each("http_requests_total", "counter", "Requests with this tenant's token.", func(t *tenant) int64 { return t.requests.Load() })
	each("http_busy_total", "counter", "Requests turned away as one too many.", func(t *tenant) int64 { return t.busy.Load() })
	if role != Monitor && role != "" {
		return
	}
	one := func(name, kind, help string, value int64) {
		describe(w, name, kind, help)
		fmt.Fprintf(w, "bulkhead_%s %d\n", name, value)
	}
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(memory)
	one("http_denied_total", "counter", "Requests refused for their token, Host or Origin.", s.refused.Load())
	one("start_time_seconds", "gauge", "When the server started, in Unix time.", s.started.Unix())
	one("goroutines", "gauge", "The server's goroutines.", int64(runtime.NumGoroutine()))
	one("memory_bytes", "gauge", "Memory that the server's Go runtime holds.", int64(memory[0].Value.Uint64()-memory[1].Value.Uint64()))
}

func describe(w io.Writer, name, kind, help string) {
	fmt.Fprintf(w, "# HELP bulkhead_%[1]s %[3]s\n# TYPE bulkhead_%[1]s %[2]s\n", name, kind, help)
}
