package jobs

// takeover is a person's hold on a job's terminal. It belongs to the job and to no connection, so only HandBack ends it.
type takeover struct {
	held bool
	// ended is closed at the next HandBack. It is nil until someone waits for that.
	ended chan struct{}
	// untold says that the terminal has been handed back since the last Take.
	untold bool
}

// TakeOver gives a person the terminal, until HandBack. Meanwhile the agent can only kill the job. Anything less could end
// a password prompt, and what the person typed next would be echoed to the model.
func (j *Job) TakeOver() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case !j.Terminal():
		return refuse("not_a_terminal", "", "job %s has no terminal", j.ID)
	case j.Ended() || j.reason != "":
		return refuse("job_ended", "", "job %s has ended", j.ID)
	}
	j.takeover.held = true
	j.takeover.untold = false
	j.notify()
	return nil
}

// HandBack ends a takeover, and wakes the calls that wait on the job. It reports whether there was one.
func (j *Job) HandBack() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.takeover.held {
		return false
	}
	if j.takeover.ended != nil {
		close(j.takeover.ended)
	}
	j.takeover = takeover{untold: true}
	j.notify()
	return true
}

// CheckNotTakenOver refuses while a person has the terminal.
func (j *Job) CheckNotTakenOver() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.refuseIfTakenOver()
}

// The methods below are called with j.mu held.

func (j *Job) refuseIfTakenOver() error {
	if !j.takeover.held {
		return nil
	}
	const fix = "wait on the job, which returns when they hand it back; until then you can only kill it"
	return refuse("taken_over", fix, "a person has taken over the terminal of job %s", j.ID)
}

func (j *Job) nextHandBack() <-chan struct{} {
	if j.takeover.ended == nil {
		j.takeover.ended = make(chan struct{})
	}
	return j.takeover.ended
}
