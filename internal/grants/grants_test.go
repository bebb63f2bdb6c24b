package grants

import (
	"os"
	"slices"
	"testing"

	"bulkhead/internal/config"
)

func TestAFileAsAPersonSavesItReadsLikeOurOwn(t *testing.T) {
	dirs := config.Dirs{Home: "/home/me", Config: t.TempDir()}
	const text = "\ufeffversion = 1\r\n[workspaces.'/src/app']\r\nread = ['~/data']\r\nhost-port = [5432]\r\n"
	if err := os.WriteFile(Path(dirs), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := Save(dirs, "/src/app", []Grant{{AllowHost, "npm"}}); err != nil {
		t.Fatal(err)
	}
	got, err := Saved(dirs, "/src/app")
	if want := []Grant{{AllowHost, "npm"}, {HostPort, "5432"}, {Read, "/home/me/data"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"--read '/a b'", `--write '/it'\''s'`, "--allow-host '*.example.com:443'", "--publish 80", "--read $(id)"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		grant, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(grant.String()); err != nil || again != grant {
			t.Errorf("%q gave %+v, and that gave %+v, %v", text, grant, again, err)
		}
	})
}
