package record

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/audit"
	"bulkhead/internal/testenv"
)

func TestOldOutputMakesRoomForARecord(t *testing.T) {
	dir := testenv.SmallDisk(t, "1m")
	if dir == "" {
		return
	}
	filler := filepath.Join(dir, "filler")
	canFree := false
	log, err := OpenLog(LogOptions{Dir: dir, MakeRoom: func() bool { return canFree && os.Remove(filler) == nil }})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	record := audit.Record{Kind: audit.KindStart, Command: strings.Repeat("x", 64<<10)}
	if err := log.Append(record); err != nil {
		t.Fatal(err)
	}
	testenv.FillDisk(t, filler)
	if log.Append(record) == nil {
		t.Fatal("a full disk took a record")
	}
	canFree = true
	if err := log.Append(record); err != nil {
		t.Fatal(err)
	}
	if summary, err := audit.Verify(log.Dir(), nil); err != nil || summary.Records != 2 {
		t.Errorf("got %+v, %v", summary, err)
	}
}
