package integration

import (
	"testing"

	"bulkhead/test/harness"
)

func TestUndoBringsARepositoryBack(t *testing.T) {
	local := func(tg target) bool { return !tg.unconfined && !tg.alone && !tg.remote }
	eachTarget(t, local, func(t *testing.T, r *rig) {
		r.Shell(`git init -q; echo .env > .gitignore; mkdir src empty; echo 1 > src/a; git add .gitignore src
			git -c user.name=test -c user.email=test@example.invalid commit -qm one; echo dirty >> src/a; echo KEY=1 > .env`)
		const describe = "git log --stat; git status --short; git fsck; cat src/a .env; ls -A"
		before := r.Shell(describe)
		result, _ := r.sh("rm -rf ./* .git .env")
		harness.Contains(t, result.Stderr, "bulkhead undo")
		if r.Exists("src") || r.Exists(".git/objects") {
			t.Fatal("the command destroyed nothing, so this shows nothing")
		}
		r.Succeed("undo")
		if after := r.Shell(describe); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})
}
