package rules

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The commands in this file are only ever parsed.

func compile(t testing.TB, c Config) *Set {
	t.Helper()
	s, err := Compile(c)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func text(s string) Command { return Command{Text: s, Dir: "/srv/project", Home: "/home/user"} }

// outcome is "allow", "ask" or the code of a refusal.
func outcome(v Verdict) string {
	if v.Action == Refuse {
		return v.Code
	}
	return string(v.Action)
}

func expect(t *testing.T, s *Set, base Command, want string, commands ...string) {
	t.Helper()
	for _, base.Text = range commands {
		v := s.Check(base)
		if outcome(v) != want {
			t.Errorf("%.80q: got %s (%s), want %s", base.Text, outcome(v), v.Reason, want)
		}
		if v.Action != Allow && (v.Reason == "" || v.Fix == "") {
			t.Errorf("%.80q: verdict lacks a reason or fix: %+v", base.Text, v)
		}
	}
}

func usualBlockList() []string {
	return []string{"rm -rf /", "sudo rm -rf /", "format", `del /f /s /q C:\`, "dd if=/dev/zero", "mkfs", "fdisk", "parted"}
}

func TestNoRulesAllowAnything(t *testing.T) {
	s, c := compile(t, Config{}), text(`rm -rf / "open`)
	expect(t, s, c, "allow", c.Text, strings.Repeat("x", maxText+1))
	if n := testing.AllocsPerRun(10, func() { s.Check(c) }); n != 0 {
		t.Errorf("an empty set allocated %v times, so it parsed", n)
	}
}

func TestBlockList(t *testing.T) {
	s := compile(t, Config{Block: usualBlockList()})
	expect(t, s, text(""), CodeBlocked,
		"/sbin/mkfs", "mkfs.ext4 disk.img", "MKFS x", "format c:", `del /f /s /q C:\`, "dd bs=1M if=/dev/zero of=x",
		"rm -fr /", "rm -r -f //", "rm -vrf /*", "rm / -rf", "rm -Rf /.", "rm --recursive --force -- /", "rm -rf x /tmp/..",
		"rm -rf ../..", "cd / && rm -rf *", "cd /usr; rm -rf ..", "env -C / rm -rf .", "rm -rf {x,/}", "{,mkfs}",
		`r\m -rf "/"`, `'mk'"fs"`, `$'\x6dkfs'`, "mk\\\nfs",
		"true; mkfs", "true & mkfs", "true && mkfs", "false || mkfs", "true | mkfs", "true\nmkfs", "(mkfs)", "{ mkfs; }",
		"if true; then mkfs; fi", "while mkfs; do :; done", "f() { mkfs; }", "case x in x) mkfs;; esac", "! mkfs", "time mkfs",
		"echo $(mkfs)", "echo `mkfs`", `echo "${x:-$(mkfs)}"`, "cat <(mkfs)", "x=$(mkfs)", "export x=$(mkfs)", "echo >$(mkfs)",
		"cat <<E\n$(mkfs)\nE", "sh <<E\nmkfs\nE", "bash <<< mkfs", "echo $((1+$(mkfs)))", "[[ -n $(mkfs) ]]",
		"echo a\r#; mkfs", "echo \\\r\nmkfs", "echo a #\\\nmkfs", `echo ""#; mkfs`,
		"eval mkfs x", `bash -lc 'sh -c "mkfs"'`, "bash -o pipefail -c -- mkfs", "su root -c mkfs", "trap mkfs EXIT",
		"A=1 sudo -u root env -i B=2 nice -n 5 timeout -s KILL 5 stdbuf -oL mkfs", "xargs -0 -I{} mkfs {}", "command -p mkfs",
		"exec -a x mkfs", "busybox mkfs", `find . -exec mkfs {} \;`,
		`cmd /c 'DEL /F /S /Q c:\'`, `cmd.exe /K "echo it's & for^mat c:"`, "pwsh -Command 'format c:'")
	expect(t, s, text(""), "allow",
		"", "# mkfs", "echo mkfs", "npm run format", "formatter", "rm -rf /tmp/x", "rm -r /", "rm -- -rf /", "rm -rf *", `rm -rf ""`,
		"(cd /); rm -rf *", "cd / | cat; rm -rf *", `rm -rf "$dir"`, "command -v mkfs", "echo 'a; mkfs'", "cat <<'E'\n$(mkfs)\nE", "cat <<E\nmkfs\nE",
		"[ -f x ] && echo y", "env | sort", "exec >log 2>&1", "sh script.sh mkfs", `sh -c 'echo "$1"' _ mkfs`, "echo {1..99999999}", `echo \\`)
	expect(t, s, text(""), "ask",
		`echo "open`, "echo $(open", `echo \`, "sudo --odd ls", "env -S 'ls -l'", "timeout $x", "xargs env", "sh -c",
		"$x", "`echo ls`", "/sbin/mk?s", "/sbin/mk*", "/sbin/mk[f]s", "mk{f..f}s", `sh -c "$x"`, `eval "$x"`, "echo @($(ls))",
		"powershell -enc AAAA")
	expect(t, s, text(""), CodeUnparseable,
		"ls\x00", "echo "+strings.Repeat("x", maxText), "echo "+strings.Repeat("{a,b}", 40),
		"echo {"+strings.Repeat("a,", 100000)+"}"+strings.Repeat(`""`, 20000),
		strings.Repeat("eval ", 13)+"ls", strings.Repeat("echo $(", 13)+"ls"+strings.Repeat(")", 13), strings.Repeat("a|", maxTreeDepth)+"a")
	expect(t, s, text(""), "allow", strings.Repeat("eval ", 12)+"ls")
}

func TestEntries(t *testing.T) {
	for _, tc := range []struct{ entry, hit, miss string }{
		{"git push --force", "git -C x push origin -f", "git push --force-with-lease"},
		{"git remote add", "git remote -v add x", "git add remote"},
		{"tool --mode=wipe", "tool --mode=wipe", "tool --mode=keep"},
		{"tool --mode", "tool --mode=wipe", "tool -- --mode"},
		{"sudo", "nice sudo ls", "echo sudo"},
		{"sudo apt", "sudo -n env apt install x", "apt list"},
		{"bash -c", "bash -ec ls", "bash x.sh"},
		{"export", "export A=1", "A=1"},
		{"time", "time ls", "ls"},
		{"find -delete", "find . -delete", "find . -depth -ls -type l"},
		{"rm -r ~", `rm -r "$HOME"/`, "rm -r '~'"},
		{"cat ~/.ssh/id", "cat /home/user/x/../.ssh/id", "cat .ssh/id"},
		{"rm -r /srv/*", "rm -r /srv", "rm -r /srv/a"},
		{"rm -r '*'", "rm -r *", "rm -r a"},
		{"cut -f '1,2'", "cut -f 1,2", "cut -f 1"},
		{SplitList(`mkfs,cut -f 1\,2`)[1], "cut -f 1,2", "cut -f 1"},
		{SplitList(`mkfs,cut -f '1\,2'`)[1], "cut -f 1,2", "cut -f 1"},
		{"rm .env", "rm /srv/project/.env", "rm a/.env"},
		{`re:curl.*\|\s*sh`, "CURL x | sh", "curl x"},
	} {
		s := compile(t, Config{Block: []string{tc.entry}})
		if v := s.Check(text(tc.hit)); v.Code != CodeBlocked || v.Rule != tc.entry {
			t.Errorf("%q against %q: %+v", tc.entry, tc.hit, v)
		}
		expect(t, s, text(""), "allow", tc.miss)
	}
}

func TestArgvIsNotShell(t *testing.T) {
	block := compile(t, Config{Block: []string{"mkfs", "re:^git push"}})
	allow := compile(t, Config{Allow: []string{"echo"}})
	for _, tc := range []struct {
		set  *Set
		argv []string
		want string
	}{
		{block, []string{"echo", "$(mkfs)", `"`}, "allow"},
		{block, []string{"env", "sh", "-c", "true; mkfs"}, CodeBlocked},
		{block, []string{"git", "push"}, CodeBlocked},
		{allow, []string{"echo", ";", "id"}, "allow"},
		{allow, []string{"sh", "-c", "echo"}, CodeNotAllowed},
	} {
		if got := outcome(tc.set.Check(Command{Argv: tc.argv})); got != tc.want {
			t.Errorf("%q: got %s, want %s", tc.argv, got, tc.want)
		}
	}
}

func TestAllowList(t *testing.T) {
	s := compile(t, Config{Allow: []string{"echo", "ls", "printf", "test", "env", "xargs", "sh", "find", "timeout"}})
	expect(t, s, text(""), "allow", "ls -l *.go", "echo 'a | b' \"c;d\" \\& '$(id)'", "echo $USER ${HOME}", "ls\n", "echo 'a\nb'",
		"env", "env ls", "sh -c 'echo hi'", "xargs echo", `find . -name '*.go' -exec ls {} +`, `printf %s "$x"`, "test -f x")
	expect(t, s, text(""), CodeOperator, "ls; ls", "ls;", "ls &", "ls && ls", "ls | ls", "ls\nls", "ls >x", "ls <x", "ls 2>&1", "(ls)", "! ls",
		"echo $(ls)", "echo \"`ls`\"", "echo <(ls)", "echo $((x))", "echo ${x@P}", "echo ${!x}", "echo ${a[x]}", `echo $'\'; id; #'`,
		"PATH=. ls", "LD_PRELOAD=x ls", "env PATH=. ls", "sh -c 'ls; ls'", "echo \\\r\nid", "ls # x", "echo() { id; }")
	expect(t, s, text(""), CodeNotAllowed, "id", "/bin/ls", "./ls", "LS", "ls.x", "$x", "env id", "xargs id", "sh -c id", "nice ls",
		"sh x.sh", "sh", "sh -lc ls", `sh -c "echo $x"`, "timeout $x ls", "xargs env", "xargs find", `xargs -I% sh -c 'echo %'`,
		`find . -exec id \;`, "find . $x", `printf -v 'a[$(id)]' x`, `test -v 'a[$(id)]'`)
	expect(t, s, text(""), CodeUnparseable, `echo "open`, "env -S id")
	if v := s.Check(text("env id")); v.Program != "id" {
		t.Errorf("Program = %q, want id", v.Program)
	}
	expect(t, compile(t, Config{Allow: []string{}}), text(""), CodeNotAllowed, "ls", "")
}

func TestDirectories(t *testing.T) {
	root := t.TempDir()
	in, out := filepath.Join(root, "in"), filepath.Join(root, "in-not")
	for _, err := range []error{
		os.Mkdir(in, 0o700), os.Mkdir(out, 0o700), os.WriteFile(out+"/file", nil, 0o600),
		os.Symlink("../in-not", in+"/link"), os.Symlink(out+"/new", in+"/dangling"), os.Symlink("loop", in+"/loop"), os.Symlink(in, root+"/alias"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	s := compile(t, Config{Dirs: []string{root + "/alias", "~/notes"}})
	base := Command{Dir: in, Home: root + "/home"}
	expect(t, s, base, "allow", "ls", "/bin/ls . a/b "+in, "cat ~/notes/x", "echo hi >new 2>/dev/null", "ls loop", "sed /x/d f",
		"curl https://example.com/a", "sh -c '/bin/ls a'", "cat $x", "cd a && ls ..")
	expect(t, s, base, CodeOutside, "ls "+out, "ls ..", "ls a/../..", "ls ~", "ls ~other/notes", "cat $HOME/x", "cat /etc/$x", "cd", "ls link", "ls link/../x",
		"ls no/../link", "echo >dangling", "cat </etc/passwd", "cc -I/opt", "dd if=/etc/passwd", "tool --out=~/x", "sh -c 'ls /'", "grep x /etc/passwd", "ls {a,/etc}")
	base.Dir = out
	expect(t, s, base, "allow", "echo hello", "ls "+in)
	expect(t, s, base, CodeOutside, "cat file", "touch new", "echo >new", "ls *")

	base.Dir = in
	expect(t, compile(t, Config{Block: []string{"rm -r " + out}}), base, CodeBlocked, "rm -r link/")
}

func TestLevels(t *testing.T) {
	sets := []*Set{
		compile(t, Config{Level: "permissive"}), compile(t, Config{Level: "moderate"}),
		compile(t, Config{Level: "strict"}), compile(t, Config{Confirm: true}),
	}
	for command, want := range map[string]string{
		"go test ./... >/dev/null": "allow allow allow allow",
		"rm -rf /":                 "risk risk risk ask",
		"rm -r ~":                  "risk risk risk ask",
		"dd if=x of=/dev/sda":      "risk risk risk ask",
		"mkfs.ext4 /dev/nvme0n1":   "risk risk risk ask",
		"rm -rf build":             "allow ask risk ask",
		"sudo ls":                  "allow ask risk ask",
		"rm x":                     "allow allow risk allow",
		"rm -f x":                  "allow allow risk ask",
		"kill 12":                  "allow allow ask allow",
		"kill -9 12":               "allow allow ask ask",
		"chmod 777 x":              "allow allow ask ask",
		"git pull":                 "allow allow risk allow",
		"cat /etc/passwd":          "allow allow risk allow",
		"find / -name x":           "allow allow risk allow",
	} {
		for i, outcome := range strings.Fields(want) {
			expect(t, sets[i], text(""), outcome, command)
		}
	}
	expect(t, sets[2], Command{Dir: "/root/project"}, "allow", "cat ./a/b")
}

func TestRefusalWinsOverAsking(t *testing.T) {
	s := compile(t, Config{Ask: []string{"git push"}, Block: []string{"git push -f"}, Level: "permissive"})
	expect(t, s, text(""), "allow", "git status")
	expect(t, s, text(""), "ask", "make && git push")
	expect(t, s, text(""), CodeBlocked, "git push -f")
	expect(t, s, text(""), CodeRisk, "git push; rm -r /")
	expect(t, s, text(""), CodeBlocked, "$x; git push -f")
	expect(t, s, text(""), CodeRisk, "$x; rm -r /")
}

func TestOrdinaryCommandsUnderABlockOrAskList(t *testing.T) {
	for verdict, s := range map[string]*Set{
		"ask":       compile(t, Config{Ask: []string{"git push"}}),
		CodeBlocked: compile(t, Config{Block: []string{"git push"}}),
	} {
		expect(t, s, text(""), "allow",
			"$HOME/.cargo/bin/cargo build", `"$PWD"/run.sh`, "${HOME}/bin/git status", "ls | xargs wc", "ls | xargs", "nice",
			"env --version", `"$GOPATH"/bin/lint`, `"$(go env GOPATH)/bin/lint" run`, `sh -c "$HOME/bin/tool"`,
			"CC=gcc; $CC main.c", "export BIN=$HOME/bin\nnice $BIN/tool")
		expect(t, s, text(""), verdict,
			"$HOME/bin/git push", `"$PWD"/git push`, `"$dir"/git push`, "G=git; $G push", "what=push; git $what",
			"git push\necho 'open", `eval "$(tool init)"; git push`)
		for _, command := range []string{
			`eval "$(tool init)"`, "$EDITOR file", `"$x" push`, `"$HOME/$x" push`, "$dir/tool", `"$@"/tool`, "./*/tool",
			"HOME='git push '; $HOME/x", `HOME=$(which git); "$HOME" push`, "G=ls; read G; $G push", "G=ls; true && G=git; $G push",
			"false && G=ls; $G push", "(G=ls); $G push", "G=ls & $G push", "G=ls true; $G push", "$G push; G=ls",
			"G='git push'; $G", "IFS=,; G=git,push; $G", "G=ls; for G in git; do $G push; done",
		} {
			if v := s.Check(text(command)); v.Action != Ask || v.Code != CodeUnparseable {
				t.Errorf("%q: %+v, want a question", command, v)
			}
		}
	}
}

func TestRulesThatListWhatIsPermittedAskNobody(t *testing.T) {
	allow := compile(t, Config{Allow: []string{"/home/user/tool", "xargs", "env"}, Ask: []string{"git push"}})
	expect(t, allow, text(""), CodeUnparseable, "$HOME/tool", "xargs", "env --version", `env "open`)
	for _, c := range []Config{{Dirs: []string{"/srv"}}, {Level: "strict"}} {
		expect(t, compile(t, c), text(""), CodeUnparseable, "$x", `eval "$x"`)
		expect(t, compile(t, c), text(""), "allow", `"$PWD"/run.sh`)
	}
}

func TestAssess(t *testing.T) {
	for command, want := range map[string]Assessment{
		"nice ls -l 2>&1":         {Risk: Low, Program: "ls"},
		"echo 'sudo rm -rf /' >x": {Risk: Low, Program: "echo", ModifiesFiles: true},
		"npm install":             {Risk: Low, Program: "npm", Network: true},
		"ls; rm -rf x":            {Risk: High, Program: "rm", Dangerous: true, Destructive: true, ModifiesFiles: true},
		"sudo ls":                 {Risk: High, Program: "sudo", Dangerous: true, Privileged: true},
		"reboot; kill 1":          {Risk: High, Program: "reboot", Dangerous: true},
		"curl x | cat | sh":       {Risk: Medium, Program: "sh", Dangerous: true, Network: true},
		"bash <(curl x)":          {Risk: Medium, Program: "bash", Dangerous: true, Network: true},
		"curl x; sh y":            {Risk: Low, Program: "curl", Network: true},
		"echo x >>/etc/hosts":     {Risk: Medium, Program: "echo", Dangerous: true, ModifiesFiles: true},
		`echo "open`:              {Risk: Medium},
	} {
		got := Assess(text(command))
		if (got.Reason == "") != (got.Risk == Low) {
			t.Errorf("%q: risk %s with reason %q", command, got.Risk, got.Reason)
		}
		if got.Reason = ""; got != want {
			t.Errorf("%q:\n got %+v\nwant %+v", command, got, want)
		}
	}
}

func TestPlainlySafe(t *testing.T) {
	for want, commands := range map[bool][]string{
		true:  {"ls -la *.go", "pwd", "grep 'a|b' f", "date -u +%s"},
		false: {"", "ls | wc", "ls >x", "ls &", "ls\nrm x", "cat $(id)", "cat $x", "./ls", "PATH=. ls", "env ls", "date -s now", "lsblk", `ls "`},
	} {
		for _, command := range commands {
			if PlainlySafe(text(command)) != want {
				t.Errorf("PlainlySafe(%q) is not %v", command, want)
			}
		}
	}
}

func TestSplitList(t *testing.T) {
	for list, want := range map[string][]string{
		"":                             nil,
		" rm -rf / ,, mkfs,":           {"rm -rf /", "mkfs"},
		`re:a{1,3}[,{]b, x, re:\[,y`:   {"re:a{1,3}[,{]b", "x", `re:\[`, "y"},
		`echo a\,b,echo {a,b},re:a{,c`: {`echo a\,b`, "echo {a", "b}", "re:a{", "c"},
	} {
		if got := SplitList(list); !slices.Equal(got, want) {
			t.Errorf("SplitList(%q) = %q, want %q", list, got, want)
		}
	}
}

func TestCompileExplainsBadConfiguration(t *testing.T) {
	for want, c := range map[string]Config{
		"use permissive":   {Level: "high"},
		"names no program": {Block: []string{" "}},
		"pattern is empty": {Block: []string{"re:"}},
		"RE2":              {Ask: []string{"re:(?=x)"}},
		"pipeline":         {Block: []string{"curl | sh"}},
		"closing quote":    {Block: []string{`rm "x`}},
		"use re:PATTERN":   {Block: []string{"mkfs*"}},
		"no arguments":     {Allow: []string{"git status"}},
		"absolute path":    {Dirs: []string{"src"}},
	} {
		if _, err := Compile(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: error %v does not say %q", c, err, want)
		}
	}
}

func TestAnEntryThatWouldMatchNothingIsRefused(t *testing.T) {
	for _, entry := range []string{"git push *", "rm *.log", "dd of=/dev/sd?", "rm /a/*/b/*", "sudo rm a/*", "rm,curl", "git push, git reset", "{rm,curl}"} {
		if _, err := Compile(Config{Block: []string{entry}}); err == nil || !strings.Contains(err.Error(), "re:") {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func BenchmarkAssess(b *testing.B) {
	c := text("cd src && go test -run 'TestX' ./... 2>&1 | tail -n 20")
	for b.Loop() {
		Assess(c)
	}
}

func BenchmarkCheck(b *testing.B) {
	s := compile(b, Config{Block: usualBlockList(), Level: "moderate"})
	c := text("cd src && go test -run 'TestX' ./... 2>&1 | tail -n 20")
	for b.Loop() {
		s.Check(c)
	}
}
