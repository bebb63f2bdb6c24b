package headtail

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// The model keeps everything, and cuts it only when asked.
func TestABufferAgreesWithKeepingEverything(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		buffer := &Buffer{HeadLimit: random.IntN(12), TailLimit: random.IntN(12)}
		var all []byte
		for range 20 {
			if random.IntN(8) == 0 {
				buffer.Reset()
				all = nil
			}
			piece := make([]byte, random.IntN(1+random.IntN(30)))
			for i := range piece {
				piece[i] = byte(random.Uint32())
			}
			if n, err := buffer.Write(piece); n != len(piece) || err != nil {
				t.Fatalf("Write of %d bytes returned %d, %v", len(piece), n, err)
			}
			all = append(all, piece...)

			headEnd := min(len(all), buffer.HeadLimit)
			tailStart := max(headEnd, len(all)-buffer.TailLimit)
			head, tail, omitted := buffer.Ends()
			if !bytes.Equal(head, all[:headEnd]) || !bytes.Equal(tail, all[tailStart:]) || omitted != int64(tailStart-headEnd) {
				t.Fatalf("%x became %x, %d omitted, %x", all, head, omitted, tail)
			}
			unbroken := all
			if omitted > 0 {
				unbroken = all[tailStart:]
			}
			n := random.IntN(30)
			if last := buffer.Last(n); !bytes.Equal(last, unbroken[max(0, len(unbroken)-n):]) {
				t.Fatalf("the last %d of %x are %x", n, all, last)
			}
			if buffer.Total() != int64(len(all)) {
				t.Fatalf("counted %d of %d bytes", buffer.Total(), len(all))
			}
		}
	}
}
