package e2e

import (
	"os"
	"strings"
	"testing"

	"bulkhead/test/harness"
)

const dummyKey = "dummy-key-7d31c9e0a5"

func TestDotenvValuesAreMaskedAndStayReadable(t *testing.T) {
	f := fixture(t)
	top := f.Write(".env", "PORT=3000\nAPI_KEY="+dummyKey+"\n")
	nested := f.Write("apps/web/.env.local", "WEB_SECRET=dummy-nested-51b8\n")
	c := f.Serve()

	shown := c.Exec("cat .env apps/web/.env.local")
	harness.Contains(t, shown.Str("stdout"), "PORT=3000\nAPI_KEY=[masked:API_KEY]\nWEB_SECRET=[masked:WEB_SECRET]")
	harness.Contains(t, shown.Text, "never write the mask back")
	expect(t, c.Exec(`. ./.env; echo ${#API_KEY}; printf dummy-k`), args{"stdout": "20\ndummy-k"})

	for _, command := range []string{
		`. ./.env; printf %s "${API_KEY:0:9}"; sleep 0.1; echo "${API_KEY:9}"`,
		`. ./.env; for ((i = 0; i < 20; i++)); do printf %s "${API_KEY:i:1}" >&2; sleep 0.01; done`,
		`grep --color=always key- .env`,
	} {
		for _, pty := range []bool{false, true} {
			r := c.Call("exec", args{"command": command, "pty": pty, "wait_ms": long})
			harness.Contains(t, r.Text, "[masked:API_KEY]")
			lacks(t, r.Text, dummyKey[4:])
		}
	}
	expect(t, c.Exec("printf "+dummyKey+" | wc -c"), args{"stdout": "20\n"}) // history must not keep it as the command's text
	harness.Contains(t, c.Exec(`echo "NEW_TOKEN=dummy-$RANDOM-new" >.env.test; cat .env.test`).Text, "[masked:NEW_TOKEN]")
	c.Close()

	if got := f.Succeed("run", "-c", `. ./.env; echo "$API_KEY"`); got != dummyKey+"\n" {
		t.Errorf("run must leave a program's output as it is, and gave %q", got)
	}
	f.Must(os.RemoveAll(f.State() + "/checkpoints")) // which keep the files themselves
	storesNo(t, f, dummyKey, top)
	storesNo(t, f, "dummy-nested", nested)

	harness.Contains(t, f.Serve("--profile", profile(f, "mask_dotenv = false\n")).Exec("cat .env").Text, dummyKey)
	guess := f.Serve("--profile", profile(f, "hidden = ['.env']\n")).Exec("ln -s .env .env.link; echo " + dummyKey)
	expect(t, guess, args{"stdout": dummyKey + "\n"})
}

func TestTheDotenvOfTheRepositoryAboveIsMasked(t *testing.T) {
	f := fixture(t)
	f.Write(".env", "API_KEY="+dummyKey+"\n")
	f.Shell("git init -q; mkdir web")
	f.Workspace += "/web"
	shown := f.Serve().Exec(". ../.env; echo $API_KEY ${#API_KEY}")
	expect(t, shown, args{"stdout": "[masked:API_KEY] 20\n"})
}

func TestTheDiffOfADeletedDotenvIsMasked(t *testing.T) {
	f := fixture(t)
	f.Write(".env", "API_KEY="+dummyKey+"\n")
	_, receipt := f.RunWithReceipt("--", "rm", ".env")
	harness.Contains(t, f.Succeed("changes", "diff", "--job", receipt.ID), "-API_KEY=[masked:API_KEY]")
}

func TestDotenvValuesAreMaskedInDiffs(t *testing.T) {
	f := fixture(t)
	f.Write(".env", "API_KEY="+dummyKey+"\n")
	c := f.Serve("--profile", "review")
	c.Exec(`cp .env copy; echo "NEW_TOKEN=dummy-$RANDOM-new" >>.env`)
	reply := c.Call("changes", args{"format": "diff"})
	c.Close()
	printed := f.Run("changes", "diff")
	for _, text := range []string{reply.Text, printed.Stdout + printed.Stderr} {
		harness.Contains(t, text, "+API_KEY=[masked:API_KEY]", "+NEW_TOKEN=[masked:NEW_TOKEN]", "never write the mask back")
		lacks(t, text, "dummy-")
	}
	if patch := f.Succeed("changes", "diff", "--unmasked"); strings.Count(patch, dummyKey) != 2 {
		t.Errorf("the exact patch is:\n%s", patch)
	}
	f.Succeed("changes", "apply")
	harness.Contains(t, f.Read("copy"), dummyKey)
}
