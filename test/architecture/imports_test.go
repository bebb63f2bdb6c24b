// Package architecture holds the tree to the layout in docs/architecture.md.
package architecture

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// layers lists every part of the product, from the top. A package may import its own layer and those below.
var layers = []string{
	"cmd packaging",
	"internal/cli internal/mcp internal/viewer internal/remote internal/executor internal/setup internal/hook internal/web internal/clean internal/operator internal/agent",
	rootPackage,
	"internal/engine",
	"internal/authorize internal/sandbox internal/shell internal/record internal/tracking internal/notice",
	services,
	"backends/all backends/host backends/bubblewrap backends/landlock backends/cgroups backends/container backends/kubernetes",
	"backends/launch internal/sandboxinit internal/mounts internal/seccomp internal/broker internal/image",
	"backends",
	"profiles internal/tomlfile",
	"policy internal/platform internal/remedy internal/atomicfile internal/headtail",
}

const (
	rootPackage = "."
	// services is the layer of every package under internal that no other layer names: what the engine's parts use.
	services = "*"
)

var concreteBackends = layerOf("bulkhead/backends/host")

func layerOf(pkg string) int {
	if pkg == "bulkhead" {
		return slices.Index(layers, rootPackage)
	}
	if listed := listedLayerOf(pkg); listed >= 0 || !strings.HasPrefix(pkg, "bulkhead/internal/") {
		return listed
	}
	return slices.Index(layers, services)
}

func listedLayerOf(pkg string) int {
	return slices.IndexFunc(layers, func(layer string) bool {
		return slices.ContainsFunc(strings.Fields(layer), func(part string) bool { return strings.HasPrefix(pkg+"/", "bulkhead/"+part+"/") })
	})
}

func TestImportsPointDown(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "bulkhead/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		pkg, imports, _ := strings.Cut(line, " ")
		if strings.HasPrefix(pkg, "bulkhead/test/") || strings.HasSuffix(pkg, "test") || pkg == "bulkhead/internal/testenv" {
			continue
		}
		own := layerOf(pkg)
		if own < 0 {
			t.Errorf("%s has no layer; give it one here and in docs/architecture.md", pkg)
		}
		for imported := range strings.FieldsSeq(imports) {
			switch theirs := layerOf(imported); {
			case !strings.HasPrefix(imported+"/", "bulkhead/"), pkg == "bulkhead" && imported == "bulkhead/backends/all":
			case theirs < own:
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			case theirs == concreteBackends && own != concreteBackends:
				t.Errorf("%s imports %s, and only backends/all may name a backend", pkg, imported)
			}
		}
	}
}

// Go initialises ready packages in the order of their paths, so one new import can put these behind all the rest.
func TestTheInitAndItsHeadStartComeEarly(t *testing.T) {
	f := harness.New(t)
	f.Env = append(f.Env, "GODEBUG=inittrace=1")
	var order []string
	for _, match := range regexp.MustCompile(`(?m)^init (\S+)`).FindAllStringSubmatch(f.Run("--version").Stderr, -1) {
		order = append(order, match[1])
	}
	for early, late := range map[string]string{"bulkhead/cmd/bulkhead/internal/early": "encoding/json", "bulkhead/internal/sandboxinit/inside": "crypto/tls"} {
		if at := slices.Index(order, early); at < 0 || at > slices.Index(order, late) {
			t.Errorf("%s is initialised after %s: %v", early, late, order)
		}
	}
	if i := slices.IndexFunc(order, func(pkg string) bool { return strings.Contains(pkg, "santhosh-tekuri") }); i >= 0 {
		t.Errorf("%s is back, and costs every start 7 ms; see internal/nojsonschema", order[i])
	}
}
