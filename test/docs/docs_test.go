// Package docs holds the README and the manual to the product.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/syntax"

	"bulkhead/internal/cli"
	"bulkhead/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const checkout = "../.."

func eachPage(t *testing.T, test func(t *testing.T, path, text string)) {
	pages, _ := filepath.Glob(checkout + "/docs/*.md")
	for _, path := range append(pages, checkout+"/README.md", checkout+"/SECURITY.md") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			test(t, path, string(text))
		})
	}
}

func blocks(text, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// Each command of a console block must succeed and print what follows it, where ... stands for anything.
func TestSessionsGoAsShown(t *testing.T) {
	eachPage(t, func(t *testing.T, _, text string) {
		for _, block := range blocks(text, "console") {
			f := harness.Unprivileged(t)
			f.Must(os.Symlink(harness.Binary(t), f.Outside+"/bulkhead"))
			for _, step := range strings.Split("\n"+block, "\n$ ")[1:] {
				command, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
				got := strings.TrimSpace(f.Shell("exec 2>&1; PATH=" + f.Outside + ":$PATH; " + command))
				if !regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*") + "$").MatchString(got) {
					t.Errorf("$ %s\n%s\nbut the page shows:\n%s", command, got, want)
				}
			}
		}
	})
}

// The other examples need a network, an image or a person, so they are only parsed.
func TestExamplesUseFlagsThatExist(t *testing.T) {
	example := regexp.MustCompile("(?m)(?:^\\s*(?:\\$ )?|`)(bulkhead [a-z][^`|\n]*)")
	eachPage(t, func(t *testing.T, _, text string) {
		for _, match := range example.FindAllStringSubmatch(text, -1) {
			file, err := syntax.NewParser().Parse(strings.NewReader(strings.TrimRight(match[1], "\\ ")), "")
			if err != nil {
				t.Errorf("%s: %v", match[1], err)
				continue
			}
			call, _ := file.Stmts[0].Cmd.(*syntax.CallExpr)
			if call == nil {
				continue
			}
			var words []string
			for _, word := range call.Args[1:] {
				words = append(words, word.Lit())
			}
			cmd, rest, err := cli.Root().Find(words)
			if err == nil {
				cmd.InitDefaultHelpFlag()
				cmd.Flags().AddFlagSet(cmd.InheritedFlags())
				err = cmd.Flags().ParseAll(rest, func(*pflag.Flag, string) error { return nil })
			}
			if err != nil && !strings.Contains(err.Error(), "needs an argument") { // prose may name a flag alone
				t.Errorf("%s: %v", match[1], err)
			}
		}
	})
}

func TestLinksAndTargetsExist(t *testing.T) {
	makefile, _ := os.ReadFile(checkout + "/Makefile")
	eachPage(t, func(t *testing.T, path, text string) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			page, err := os.ReadFile(filepath.Join(filepath.Dir(path), link[1]))
			heading := regexp.MustCompile(`(?mi)^#+ ` + strings.Join(strings.Split(strings.ReplaceAll(link[2], "-", ""), ""), `\W*`))
			if _, missing := os.Stat(filepath.Join(filepath.Dir(path), link[1])); missing != nil || (link[2] != "" && (err != nil || !heading.Match(page))) {
				t.Errorf("%s leads nowhere", link[0])
			}
		}
		for _, target := range regexp.MustCompile("(?m)(?:^ *|`)make ([a-z-]+)(?:`| +#|$)").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(string(makefile), "\n"+target[1]+":") {
				t.Errorf("there is no %s", target[0])
			}
		}
	})
}
