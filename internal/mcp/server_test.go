package mcp

import (
	"strings"
	"testing"

	"bulkhead/internal/engine"
	"bulkhead/internal/logging"
)

func TestTwoSetsCannotShareATool(t *testing.T) {
	s := New(new(engine.Engine), Identity{}, logging.NewForwarder())
	if err := s.Install(t.Context(), "first", Default{}); err != nil {
		t.Fatal(err)
	}
	if err := s.Install(t.Context(), "second", Default{}); err == nil || !strings.Contains(err.Error(), "the sets first and second both have a tool") {
		t.Errorf("got %v", err)
	}
}
