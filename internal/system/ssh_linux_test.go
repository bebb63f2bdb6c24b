package system

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestIncludesAreFollowedAsSSHFollowsThem(t *testing.T) {
	root := t.TempDir()
	plant(t, root+"/ssh_config", "# Include unused\r\nHost *\r\n  INCLUDE = "+root+"/d/*.conf \"with space\" # unused\r\n", 0o644)
	plant(t, root+"/d/a.conf", "Include nested ssh_config.missing\n", 0o644)
	for _, name := range []string{"nested", "with space", "elsewhere", "unused", "d/other"} {
		plant(t, root+"/"+name, "Include d/a.conf\n", 0o644)
	}
	if err := os.Symlink("../elsewhere", root+"/d/link.conf"); err != nil {
		t.Fatal(err)
	}
	got := slices.Sorted(maps.Keys(SSHIncludes(root + "/ssh_config")))
	want := []string{root + "/d/a.conf", root + "/elsewhere", root + "/nested", root + "/with space"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzIncludePatterns(f *testing.F) {
	f.Add("Include a \"b c\" 'd\nInclude=#")
	f.Fuzz(func(t *testing.T, text string) {
		for _, pattern := range includePatterns(text) {
			if !strings.Contains(text, pattern) {
				t.Errorf("%q is not in %q", pattern, text)
			}
		}
	})
}
