package changes

import (
	"os"
	"testing"
)

func TestAPartlyDeletedAreaKeepsWhatIsLeft(t *testing.T) {
	f := setup(t, "echo 1 > f")
	f.job("echo 2 > f")
	must(t, f.Close())
	for _, part := range []string{"format", "knock", "undo", "baseline"} {
		must(t, os.RemoveAll(f.path(part)))
	}
	f.Area = f.another()
	equal(t, f.job("echo 3 > g; cat f"), "2\n")
	equal(t, f.onHost("ls; cat f"), "f\n1\n")

	must(t, f.Close())
	must(t, os.RemoveAll(f.Upper()))
	f.Area = f.another()
	equal(t, f.job("cat f"), "1\n")
}
