package authorize

// Attached is an open question with what a front end has attached to it.
type Attached struct {
	Question
	Value any
}

// Attach keeps a value with an open question, for as long as that stays in the table. A front end whose client answers in
// a later call attaches what it will do then, and so needs no table of its own.
func (q *Questions) Attach(ref string, value any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.rows {
		if r.Ref == ref {
			r.attached = value
		}
	}
}

// Attachments returns the questions that have a value attached, oldest first and without their secret IDs.
func (q *Questions) Attachments() (list []Attached) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.rows {
		if r.attached != nil {
			question := r.Question
			question.ID = ""
			list = append(list, Attached{Question: question, Value: r.attached})
		}
	}
	return list
}

// Detach takes a question's value off it. Of several callers, only the first gets anything but nil.
func (q *Questions) Detach(ref string) (value any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.rows {
		if r.Ref == ref {
			value = r.attached
			r.attached = nil
		}
	}
	return value
}
