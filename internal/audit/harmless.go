package audit

import (
	"strings"
	"sync"
)

// harmlessTexts are short texts in which no secret shows by its shape or its name. Most of a receipt is the same in every
// record, and need be searched for those only once. Known values are still looked for each time. Nil remembers nothing.
type harmlessTexts struct {
	mu    sync.Mutex
	texts map[string]bool
}

const (
	longestHarmless = 256
	mostHarmless    = 512
)

func (h *harmlessTexts) has(text string) bool {
	if h == nil || len(text) > longestHarmless {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.texts[text]
}

func (h *harmlessTexts) add(text string) {
	if h == nil || len(text) > longestHarmless {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.texts == nil || len(h.texts) == mostHarmless {
		h.texts = map[string]bool{}
	}
	h.texts[strings.Clone(text)] = true // a part of a document would keep all of it alive
}
