package viewer

import (
	"net/http"
	"slices"

	"bulkhead/backends"
	"bulkhead/internal/audit"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/store"
)

// listedCommand is how many bytes of a command the list of jobs has.
const listedCommand = 300

func (v *Viewer) jobs(r *http.Request) (any, error) {
	// A job that runs now may end while the sandbox is asked, and would then seem to have left itself running.
	running := v.runningJobs()
	records, total, err := v.history.Jobs(store.Filter{Query: r.FormValue("query"), Status: r.FormValue("status"), Limit: listed, SkipTyped: true})
	for i := range records {
		record := &records[i]
		record.Receipt = nil
		record.Labels = nil
		record.Command = audit.Clip(record.Command, listedCommand)
	}
	leftRunning := slices.DeleteFunc(v.engine.Survivors(r.Context()), func(id string) bool {
		job := v.engine.Job(id)
		return job != nil && (!job.Ended() || slices.Contains(running, job))
	})
	return map[string]any{"jobs": orEmpty(records), "total": total, "left_running": orEmpty(leftRunning)}, err
}

// orEmpty makes a list that JSON gives as [] and never as null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

// runningJobs returns those of this server.
func (v *Viewer) runningJobs() (running []*jobs.Job) {
	records, _, _ := v.history.Jobs(store.Filter{Status: jobs.Running, Limit: 1 << 16}) // the list of jobs reports an error
	for _, record := range records {
		if job := v.engine.Job(record.ID); job != nil {
			running = append(running, job)
		}
	}
	return running
}

func (v *Viewer) receipt(r *http.Request) (any, error) { return v.history.Receipt(r.PathValue("id")) }

func (v *Viewer) stopJob(r *http.Request) (any, error) {
	return true, v.engine.StopJob(r.PathValue("id"), via)
}

func (v *Viewer) ourJob(id string) (*jobs.Job, error) {
	if job := v.engine.Job(id); job != nil {
		return job, nil
	}
	return nil, backends.Refuse("unknown_job", "", "this server is not running that job")
}

func (v *Viewer) takeOver(r *http.Request) (any, error) {
	job, err := v.ourJob(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return true, v.engine.TakeOver(job, via)
}

func (v *Viewer) handBack(r *http.Request) (any, error) {
	job, err := v.ourJob(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	v.engine.HandBack(job, via)
	return true, nil
}

// takeovers lists the jobs whose terminal a person has, so that every page can remind them.
func (v *Viewer) takeovers(*http.Request) (any, error) {
	ids := []string{}
	for _, job := range v.runningJobs() {
		if job.State().TakenOver {
			ids = append(ids, job.ID)
		}
	}
	return ids, nil
}
