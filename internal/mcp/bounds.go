package mcp

import (
	"bytes"
	"encoding/json"
)

// Clients show the model either a result's text or its structured form, so each is held to replyBytes.

// replyOverhead is the room that a structured form keeps for its keys and its short fields.
const replyOverhead = 900

// indented returns plain data as a model is shown it.
func indented(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	_ = encoder.Encode(value) // plain data
	return bytes.TrimSpace(out.Bytes())
}

func encodedSize(value any) int {
	data, _ := json.Marshal(value) // plain data
	return len(data)
}

// leading returns as many of the first items as fit in room bytes of JSON. It is never nil, so that JSON shows a list.
func leading[T any](items []T, room int) []T {
	kept := []T{}
	for _, item := range items {
		room -= encodedSize(item) + len(",")
		if room < 0 {
			break
		}
		kept = append(kept, item)
	}
	return kept
}

// abridged returns an object that fits a reply. If it does not as it is, its longest texts and lists lose their ends,
// and it gains "truncated": true.
func abridged(object any) any {
	fits := func(value any) bool { return max(encodedSize(value), len(indented(value))) <= replyBytes }
	if fits(object) {
		return object
	}
	var tree map[string]any
	decoder := json.NewDecoder(bytes.NewReader(indented(object)))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // it was encoded just now
	tree["truncated"] = true

	const shortestText, charactersForEachItem = 64, 16
	for longest := 4096; longest >= shortestText && !fits(tree); longest = longest * 3 / 4 {
		shorten(tree, longest, longest/charactersForEachItem)
	}
	return tree
}

// shorten cuts every text and list in decoded JSON. It changes objects and lists in place.
func shorten(value any, mostCharacters, mostItems int) any {
	switch node := value.(type) {
	case string:
		return brief(node, mostCharacters)
	case []any:
		node = node[:min(len(node), mostItems)]
		for i, item := range node {
			node[i] = shorten(item, mostCharacters, mostItems)
		}
		return node
	case map[string]any:
		for key, item := range node {
			node[key] = shorten(item, mostCharacters, mostItems)
		}
	}
	return value
}
