package git

import (
	"bytes"
	"crypto/sha256"
)

// SameStaging reports whether two indexes stage the same things. They may differ in what git merely remembers to save
// itself work, such as each file's times. It is false if either cannot be read.
func SameStaging(a, b []byte) bool {
	for _, hashSize := range []int{20, 32} { // an index does not say which hash its repository uses
		first, ok := staging(a, hashSize)
		if second, alsoOK := staging(b, hashSize); ok && alsoOK {
			return first == second
		}
	}
	return false
}

func staging(index []byte, hashSize int) (sum [sha256.Size]byte, ok bool) {
	const modeAt, objectAt = 24, 40
	hash := sha256.New()
	ok = true
	err := readIndex(bytes.NewReader(index), hashSize, func(entry Entry) bool {
		// With the wrong size of hash, the next entry is read from the wrong place and its mode is nonsense.
		mode := entry.fixed[modeAt : modeAt+4]
		ok = mode[0] == 0 && mode[1] == 0 && mode[2] >= 0x40 && entry.Path != ""
		hash.Write(mode)
		hash.Write(entry.fixed[objectAt:])
		hash.Write(append([]byte(entry.Path), 0))
		return ok
	})
	return [sha256.Size]byte(hash.Sum(nil)), ok && err == nil
}
