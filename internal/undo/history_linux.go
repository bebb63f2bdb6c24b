package undo

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// step is one checkpoint's changes, as a place in the history file.
type step struct {
	number       int64
	offset, size int64
	owner        *record
}

func encodeStep(number int64, list []change) []byte {
	frame := appendNumber(startFrame(stepFrame, 0), number)
	for i := range list {
		frame = appendEntry(appendEntry(appendText(frame, list[i].path), &list[i].old), &list[i].new)
	}
	return finishFrame(frame)
}

func decodeStep(frame []byte) (list []change, err error) {
	_, payload, _, ok := cutFrame(frame)
	if !ok {
		return nil, errDamaged
	}
	d := &decoder{data: payload}
	d.number()
	for d.more() {
		c := change{path: d.text()}
		d.entry(&c.old)
		d.entry(&c.new)
		list = append(list, c)
	}
	return list, d.err
}

func (s *Store) readFrame(offset, size int64) ([]byte, error) {
	frame := make([]byte, size)
	_, err := s.history.ReadAt(frame, offset)
	return frame, err
}

func (s *Store) readStep(st step) ([]change, error) {
	frame, err := s.readFrame(st.offset, st.size)
	if err != nil {
		return nil, err
	}
	return decodeStep(frame)
}

// eachFrame visits the frames of history up to end, reading only their first bytes. It returns where the last one ends.
func (s *Store) eachFrame(end int64, visit func(kind byte, frame step)) (offset int64) {
	var head [frameHeader + 8]byte
	for offset = s.index.historyStart; offset < end; {
		if _, err := s.history.ReadAt(head[:], offset); err != nil || offset+frameSize(head[:]) > end {
			break
		}
		d := decoder{data: head[frameHeader:]}
		visit(head[frameHeader-1], step{number: d.number(), offset: offset, size: frameSize(head[:])})
		offset += frameSize(head[:])
	}
	return offset
}

func (s *Store) lastWholeFrame(end int64) int64 { return s.eachFrame(end, func(byte, step) {}) }

// timeline is the steps in history, oldest first, each with the job that made it.
type timeline []step

// readTimeline includes the jobs that are running. The caller holds the lock.
func (s *Store) readTimeline() (timeline, error) {
	var steps timeline
	var jobs []record
	var failed error
	s.eachFrame(s.index.historyEnd, func(kind byte, frame step) {
		if kind == stepFrame {
			steps = append(steps, frame)
			return
		}
		var job record
		data, err := s.readFrame(frame.offset, frame.size)
		if _, payload, _, ok := cutFrame(data); ok && json.Unmarshal(payload, &job) == nil {
			jobs = append(jobs, job)
		}
		failed = cmp.Or(failed, err)
	})
	running := slices.Clone(s.running)
	for _, other := range readSlots(s.dir, s.slot) {
		running = append(running, other.jobs...)
	}
	for _, job := range running {
		job.Running, job.To, job.Took = true, stillRunning, time.Since(job.Started)
		jobs = append(jobs, job)
	}
	steps.assign(jobs)
	return steps, failed
}

// assign gives each step its owner. Nothing tells which of several running jobs wrote a file, so the step goes to the
// shortest: a short command that runs beside a long one then has its own changes, and the long one has the rest.
func (t timeline) assign(jobs []record) {
	known := map[string]bool{}
	jobs = slices.DeleteFunc(jobs, func(job record) bool {
		again := known[job.ID]
		known[job.ID] = true
		return again
	})
	hasParts := map[string]bool{}
	for _, job := range jobs {
		hasParts[job.Parent] = true
	}
	claim := func(job record) int {
		switch {
		case hasParts[job.ID]:
			return 0
		case job.Origin == Between:
			return 1
		case job.Undoes == nil:
			return 2
		}
		return 3 // an undo shuts all others out, so its steps are always its own
	}
	slices.SortStableFunc(jobs, func(a, b record) int { return cmp.Or(cmp.Compare(claim(a), claim(b)), cmp.Compare(b.Took, a.Took)) })
	for i := range jobs {
		job := &jobs[i]
		first, _ := slices.BinarySearchFunc(t, job.From+1, func(s step, number int64) int { return cmp.Compare(s.number, number) })
		for at := first; at < len(t) && t[at].number <= job.To; at++ {
			if earlier := t[at].owner; earlier != nil && claim(*earlier) == claim(*job) && job.Undoes == nil {
				job.overlaps, earlier.overlaps = earlier.ID, job.ID
			}
			t[at].owner = job
		}
	}
	for i := range t {
		if number := t[i].number; t[i].owner == nil {
			between := Job{ID: fmt.Sprintf("%012x", number&(1<<48-1)), Origin: Between, Started: time.UnixMicro(number)}
			t[i].owner = &record{Job: between, From: number - 1, To: number}
		}
	}
}

// jobs returns the owners, in the order of their last steps.
func (t timeline) jobs() (jobs []*record) {
	seen := map[*record]bool{}
	for _, s := range slices.Backward(t) {
		if !seen[s.owner] {
			seen[s.owner] = true
			jobs = append(jobs, s.owner)
		}
	}
	slices.Reverse(jobs)
	return jobs
}

// resolve returns the whole id of the job, or of the job with parts, that starts so.
func (t timeline) resolve(start string) (id string, err error) {
	const shortest = 4
	ids := map[string]bool{}
	for _, s := range t {
		id = cmp.Or(s.owner.Parent, s.owner.ID)
		if s.owner.ID == start || id == start {
			return start, nil
		}
		if len(start) >= shortest && strings.HasPrefix(id, start) {
			ids[id] = true
		}
	}
	if len(ids) > 1 {
		return "", fmt.Errorf("the ids of %d jobs start with %q; give more of it", len(ids), start)
	}
	for id := range ids {
		return id, nil
	}
	return "", fmt.Errorf("%w: %.64q", ErrUnknownJob, start)
}

// selects returns the test for the steps that a selection names. Its Job is a whole id, or empty if After is set.
func (t timeline) selects(selection Selection) func(step) bool {
	isNamed := func(s step) bool {
		return selection.Job != "" && (s.owner.ID == selection.Job || s.owner.Parent == selection.Job && s.owner.Origin != Between)
	}
	after := int64(stillRunning)
	if first := slices.IndexFunc(t, isNamed); selection.Since && first >= 0 {
		after = t[first].number
	} else if selection.Job == "" {
		after = selection.After.UnixMicro()
	}
	return func(s step) bool {
		if selection.Only != "" && s.owner.Origin != selection.Only {
			return false
		}
		return isNamed(s) || s.number > after && s.owner.Origin != Between
	}
}
