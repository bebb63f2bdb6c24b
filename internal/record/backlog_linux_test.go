package record

import (
	"os"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/audit"
	"bulkhead/internal/testenv"
)

func TestAnExitWaitsForRoomOnAFullDisk(t *testing.T) {
	disk := testenv.SmallDisk(t, "1m")
	if disk == "" {
		return
	}
	log, err := OpenLog(LogOptions{Dir: disk})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	write := func(kind audit.Kind, job string, fits bool) {
		t.Helper()
		overABlock := strings.Repeat("word ", 1000)
		if err := log.Append(audit.Record{Kind: kind, JobID: job, Command: overABlock}); (err == nil) != fits {
			t.Fatalf("%s of %s: %v", kind, job, err)
		}
	}
	write(audit.KindStart, "first", true)
	testenv.FillDisk(t, disk+"/filler")
	write(audit.KindExit, "first", false)
	write(audit.KindStart, "refused", false)
	if err := os.Remove(disk + "/filler"); err != nil {
		t.Fatal(err)
	}
	write(audit.KindStart, "second", true)

	var jobs []string
	err = audit.Scan(log.Dir(), audit.Filter{}, func(r audit.Record) error {
		jobs = append(jobs, r.JobID)
		return nil
	})
	if want := []string{"first", "first", "second"}; err != nil || !slices.Equal(jobs, want) {
		t.Errorf("the log has %v, want %v: %v", jobs, want, err)
	}
}
