package notice

import (
	"fmt"
	"slices"
	"testing"
)

func TestTheListIsBoundedAndCountsWhatItDrops(t *testing.T) {
	var queue Queue
	for i := range maxNotices + 5 {
		queue.Add(fmt.Sprint("notice ", i), "notice 0")
	}
	list := queue.Take()
	if len(list) != maxNotices+1 || list[maxNotices] != "and 5 more notices" {
		t.Errorf("got %q", list)
	}
	if left := queue.Take(); left != nil {
		t.Errorf("the queue still held %q", left)
	}
}

func TestAddLeavesItsArgumentAlone(t *testing.T) {
	shared := make([]string, 1, 4)
	first := Add(shared, "first")
	Add(shared, "second")
	if !slices.Equal(first, []string{"", "first"}) {
		t.Errorf("got %q", first)
	}
}
