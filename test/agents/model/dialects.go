package model

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
)

// tool is how the Messages and Responses APIs offer one, or a namespace of them.
type tool struct {
	Name  string
	Tools []tool
}

// names gives a tool in a namespace as NAMESPACE.TOOL.
func names(tools []tool) (offered []string) {
	for _, t := range tools {
		for _, inner := range t.Tools {
			offered = append(offered, t.Name+"."+inner.Name)
		}
		if t.Name != "" && t.Tools == nil {
			offered = append(offered, t.Name)
		}
	}
	return offered
}

func (m *Model) answerMessages(w http.ResponseWriter, body []byte) {
	var request struct {
		Model    string
		Stream   bool
		Tools    []tool
		Messages []json.RawMessage
	}
	_ = json.Unmarshal(body, &request) // see ServeHTTP
	usage := object{"input_tokens": 1, "output_tokens": 1}
	message := object{"id": newID("msg"), "type": "message", "role": "assistant", "model": request.Model, "content": []any{}, "usage": usage}
	if !request.Stream {
		message["content"], message["stop_reason"] = []object{{"type": "text", "text": Closing}}, "end_turn"
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, encode(message))
		return
	}
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": Closing}, "end_turn"
	if call := m.next(names(request.Tools), sinceModelSpoke(request.Messages)); call != nil {
		block = object{"type": "tool_use", "id": newID("toolu"), "name": call.Tool, "input": object{}}
		delta, stop = object{"type": "input_json_delta", "partial_json": encode(call.Input)}, "tool_use"
	}
	send(w, object{"type": "message_start", "message": message})
	send(w, object{"type": "content_block_start", "index": 0, "content_block": block})
	send(w, object{"type": "content_block_delta", "index": 0, "delta": delta})
	send(w, object{"type": "content_block_stop", "index": 0})
	send(w, object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage})
	send(w, object{"type": "message_stop"})
}

func (m *Model) answerResponses(w http.ResponseWriter, body []byte) {
	var request struct {
		Tools []tool
		Input []json.RawMessage
	}
	_ = json.Unmarshal(body, &request) // see ServeHTTP
	item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": Closing}}}
	if call := m.next(names(request.Tools), sinceModelSpoke(request.Input)); call != nil {
		item = object{"type": "function_call", "call_id": newID("call"), "name": call.Tool, "arguments": encode(call.Input)}
		if text, isText := call.Input.(string); isText {
			item = object{"type": "custom_tool_call", "call_id": newID("call"), "name": call.Tool, "input": text}
		}
		if call.Namespace != "" {
			item["namespace"] = call.Namespace
		}
	}
	item["id"], item["status"] = newID("item"), "completed"
	response := object{"id": newID("resp"), "created_at": 1, "model": "mock", "usage": object{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
	send(w, object{"type": "response.created", "response": response})
	send(w, object{"type": "response.output_item.added", "output_index": 0, "item": item})
	send(w, object{"type": "response.output_item.done", "output_index": 0, "item": item})
	send(w, object{"type": "response.completed", "response": response})
}

type geminiRequest struct {
	Tools    []struct{ FunctionDeclarations []tool }
	Contents []json.RawMessage
	// Request wraps the rest, for a user who has logged in with a Google account.
	Request *geminiRequest
}

func (m *Model) answerGemini(w http.ResponseWriter, r *http.Request, body []byte) {
	var request geminiRequest
	_ = json.Unmarshal(body, &request) // see ServeHTTP
	wrapped := request.Request != nil
	if wrapped {
		request = *request.Request
	}
	var offered []string
	for _, group := range request.Tools {
		offered = append(offered, names(group.FunctionDeclarations)...)
	}
	part := object{"text": Closing}
	if call := m.next(offered, sinceModelSpoke(request.Contents)); call != nil {
		part = object{"functionCall": object{"name": call.Tool, "args": call.Input}}
	}
	reply := object{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}
	if wrapped {
		reply = object{"response": reply}
	}
	if strings.Contains(r.URL.Path, ":stream") {
		send(w, reply)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, encode(reply))
}
