package guard

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/guard/judge"
)

// recollection is what one sandbox's first walk leaves for the next, so that `run` reads only the directories that have
// changed. It is a cache. Each item counts only while its stamp is the one on disk, which no command can arrange.
type recollection struct {
	// Basis is all else on which it depends that a directory is plain.
	Basis    string
	Listings map[string]listing // the plain ones
	Indexes  map[string]index
}

// worthRecalling is how many names a walk must have read for a recollection to save more than it costs.
const worthRecalling = 2000

func (g *Guard) recollectionFile() string { return filepath.Join(g.store.Dir(), "survey") }

// basisOf names the binary too, since another build may care about other names. So this file needs no version of its own.
func basisOf(scope judge.Scope) string {
	binary, err := os.Stat("/proc/self/exe")
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%d %d %#v", binary.Size(), binary.ModTime().UnixNano(), scope)
}

func recall(path, basis string) (r recollection) {
	file, err := os.Open(path)
	if err != nil {
		return recollection{}
	}
	defer file.Close()
	if gob.NewDecoder(bufio.NewReader(file)).Decode(&r) != nil || basis == "" || r.Basis != basis {
		return recollection{}
	}
	return r
}

// remember saves what the survey knows. If that fails, the next one reads everything.
func (s *survey) remember(path, basis string) {
	r := recollection{Basis: basis, Listings: map[string]listing{}, Indexes: s.indexes}
	for dir, l := range s.listings {
		if l.plain {
			r.Listings[dir] = l
		}
	}
	var encoded bytes.Buffer
	if gob.NewEncoder(&encoded).Encode(r) == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = atomicfile.Write(path, encoded.Bytes(), 0o600)
	}
}
