package mcp

import (
	"encoding/json"
	"testing"

	"bulkhead/internal/logging"
)

// Whatever a client sends, it gets JSON or nothing, and no request is left behind.
func FuzzReceive(f *testing.F) {
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	for _, seed := range []string{ping, "[" + ping + "," + ping + ",null,[]]", "[]", "{", "null", `{"id":{},"method":"ping"}`, `{"id":1,"error":{}}`,
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":[]}}`} {
		f.Add([]byte(seed))
	}
	s := New(nil, Identity{}, logging.NewForwarder())
	f.Fuzz(func(t *testing.T, data []byte) {
		c := s.newClient("test")
		reply := c.receive(t.Context(), data, lastRevisionWithBatches, c.standing).run()
		if (reply != nil && !json.Valid(reply)) || len(c.exchanges) > 0 {
			t.Errorf("got %q, with %d requests left", reply, len(c.exchanges))
		}
	})
}
