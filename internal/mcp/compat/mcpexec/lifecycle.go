package mcpexec

import (
	"time"

	"bulkhead/internal/jobs"
	"bulkhead/internal/logging"
)

// beat is how often timeouts are checked. They are looked up each time, since a tool can change them.
const beat = 250 * time.Millisecond

// keepTime ends idle sessions and an idle server, and then holds the shutdown to its timeout.
func (s *server) keepTime() {
	var busy time.Time // when a session or a viewer last kept the server in use
	for ticks := time.Tick(beat); s.life.Err() == nil; {
		select {
		case <-ticks:
		case <-s.life.Done():
			continue
		}
		now := s.settings()
		if running, v := s.sweep(now), s.window.viewer.Load(); running || (v != nil && v.Watchers("") > 0) {
			busy = time.Now()
		}
		if limit := millis(now.Lifecycle.InactivityTimeout); now.Lifecycle.Heartbeat && limit > 0 && min(time.Since(busy), time.Since(s.mcp.LastCall())) > limit {
			log(logging.Notice, "connection-monitor", "the server is shutting down, since it has not been used", "inactivityTimeout", now.Lifecycle.InactivityTimeout)
			s.mcp.Quit()
		}
	}
	time.AfterFunc(millis(s.settings().Lifecycle.ShutdownTimeout), s.Overrun) // it fires only if the process is still there
}

// sweep ends the sessions that have been idle for too long, and reports whether any is still running.
func (s *server) sweep(now *settings) (running bool) {
	for _, one := range s.interactiveJobs() {
		limit := millis(map[bool]int64{false: now.Sessions.Timeout, true: now.Viewer.Timeout}[one.job.Terminal()])
		if running = running || !one.job.Ended(); limit > 0 && time.Since(one.job.State().Active) > limit {
			s.forget(one)
			go one.job.Stop(jobs.Idle, jobs.Grace)
			log(logging.Info, "command-executor", "an idle session was ended", "sessionId", one.job.ID)
		}
	}
	return running
}
