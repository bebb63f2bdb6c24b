package jobs

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestTableBoundsRunningAndEndedJobs(t *testing.T) {
	table := Table[int]{MaxRunning: 2, MaxEnded: 1}
	add := func(n int) (*Job, error) {
		return table.Add(n, func() (*Job, error) { return &Job{ID: fmt.Sprint(n), done: make(chan struct{})}, nil })
	}
	failure := errors.New("it did not start")
	if _, err := table.Add(0, func() (*Job, error) { return nil, failure }); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	first, _ := add(1)
	second, _ := add(2)
	if _, err := add(3); err == nil {
		t.Error("a third job started")
	}
	close(first.done)
	close(second.done)
	if _, err := add(4); err != nil || !slices.Equal(table.All(), []int{2, 4}) {
		t.Errorf("%v: %v", err, table.All())
	}
}
