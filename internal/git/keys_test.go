package git

import (
	"strings"
	"testing"
)

// setting reads key=value.
func setting(line string) Setting {
	key, value, _ := strings.Cut(line, "=")
	return Setting{Key: key, Value: value}
}

// The active settings are those in git-config(1) and git-lfs-config(5) that run a program, or that change which files git
// takes for the repository's.
func TestWhatEachSettingCanDo(t *testing.T) {
	for class, lines := range map[Class]string{
		Active: `alias.x=!p, alias.x=-c core.pager=p log, alias.x=rebase -x p, alias.x=diff --out'put'=f, alias.x.command=p,
			attr.tree=x, branch.b.mergeoptions=-s p, branch.b.remote=ext::p, browser.b.cmd=p, browser.b.path=p, bundle.b.uri=x,
			commit.template=f, core.alternaterefscommand=p, core.askpass=p, core.attributesfile=f, core.editor=p, core.fsmonitor=p,
			core.gitproxy=p, core.hookspath=d, core.pager=p, core.protectntfs=false, core.sshcommand=p, core.worktree=d,
			credential.helper=p, credential.u.helper=p, diff.external=p, diff.d.command=p, diff.d.textconv=p, diff.guitool=p,
			diff.tool=p, difftool.t.cmd=p, difftool.t.path=p, extensions.partialclone=r, fetch.bundleuri=u, filter.f.clean=p,
			filter.f.process=p, filter.f.smudge=p, filter.lfs.clean=p, format.outputdirectory=d, gc.recentobjectshook=p,
			gpg.program=p, gpg.ssh.defaultkeycommand=p, gpg.ssh.program=p, guitool.t.cmd=p, help.browser=p, help.autocorrect=1,
			hook.h.command=p, http.proxy=u, http.sslverify=false, imap.tunnel=p, include.path=f, includeif.c.path=f,
			init.templatedir=d, instaweb.browser=p, instaweb.httpd=p, instaweb.modulepath=d, interactive.difffilter=p,
			lfs.customtransfer.t.path=p, lfs.extension.e.clean=p, lfs.standalonetransferagent=t, lfs.storage=d, lfs.url=u,
			maintenance.repo=d, man.viewer=p, man.m.cmd=p, man.m.path=p, merge.d.driver=p, merge.default=d, merge.tool=p,
			mergetool.t.cmd=p, mergetool.t.path=p, pager.log=p, protocol.allow=always, protocol.ext.allow=always, pull.octopus=p,
			pull.twohead=p, rebase.instructionformat=%nexec p, receive.procreceiverefs=r, remote.pushdefault=p::x,
			remote.r.proxy=u, remote.r.pushurl=p://x, remote.r.receivepack=p, remote.r.uploadpack=p, remote.r.url=ext::p,
			remote.r.url=-oProxyCommand=p, remote.r.vcs=p, safe.directory=*, sendemail.cccmd=p, sendemail.i.tocmd=p,
			sendemail.sendmailcmd=p, sendemail.smtpserver=/p, sequence.editor=p, ssh.variant=x, submodule.s.update=!p,
			submodule.s.url=ext::p, tar.t.command=p, trace2.eventtarget=f, trailer.t.cmd=p, trailer.t.command=p,
			uploadpack.packobjectshook=p, url.ext::p.insteadof=u, web.browser=p, core.addednextyear=x, user.sub.name=x,
			gitflow.path.hooks=d, later.command=p`,
		Plain: `alias.st=status --short, branch.a/b.merge=refs/heads/a, branch.b.remote=origin, branch.b.remote=., color.diff.old=red,
			core.fsmonitor=true, core.sparsecheckout=true, filter.lfs.process=git-lfs filter-process, filter.lfs.required=true,
			lfs.https://mock.test/x.access=basic, pager.branch=false, pull.rebase=true, remote.r.url=https://mock.test/a::b,
			remote.r.url=git@mock.test:a.git, remote.r.url=ssh://[::1]/a, remote.r.url=../up.git, submodule.s.update=rebase, user.name=A`,
		Foreign: `myapp.level=3, gitflow.branch.master=main`,
	} {
		for line := range strings.SplitSeq(lines, ",") {
			if got := Classify(setting(strings.TrimSpace(line))); got != class {
				t.Errorf("%s: class %d, want %d", line, got, class)
			}
		}
	}
}

func TestOnlyTheLoginIsLost(t *testing.T) {
	const dropped, kept = "", "kept"
	for line, want := range map[string]string{
		"remote.o.url=https://me:dummy@mock.test/a@b":          "remote.o.url=https://mock.test/a@b",
		"remote.o.url=https://dummy@mock.test/a":               "remote.o.url=https://mock.test/a",
		"remote.o.url=ssh://git:dummy@mock.test/a":             "remote.o.url=ssh://git@mock.test/a",
		"url.https://x:dummy@mock.test/.insteadof=gh:":         "url.https://mock.test/.insteadof=gh:",
		"http.https://mock.test/.extraheader=X-Auth: dummy":    dropped,
		"credential.helper=!f() { echo password=dummy; }; f":   dropped,
		"sendemail.smtppass=dummy":                             dropped,
		"github.token=dummy":                                   dropped,
		"alias.pr=!curl -H 'Authorization: Bearer dummy' u":    dropped,
		"remote.o.url=https://mock.test/a?private_token=dummy": dropped,
		"alias.pr=!curl -H \"Authorization: Bearer $T\" u":     kept,
		"alias.token=log":                                      kept,
		"remote.o.url=git@mock.test:a":                         kept,
		"remote.o.url=ssh://git@mock.test/a":                   kept,
		"user.signingkey=ABCD":                                 kept,
		"trailer.sign.key=Signed-off-by":                       kept,
		"credential.usehttppath=true":                          kept,
		"branch.fix-token.merge=refs/heads/a":                  kept,
	} {
		if want == kept {
			want = line
		}
		got := dropped
		if clean, ok := WithoutLogin(setting(line)); ok {
			got = clean.Key + "=" + clean.Value
		}
		if got != want {
			t.Errorf("%s became %q", line, got)
		}
	}
}
