package git

import (
	"slices"
	"strings"
	"sync"
)

// Class says what a setting can make git do.
type Class int

// The classes of setting. Git gains settings that run programs too often for a list of the dangerous ones, so only
// what is listed is Plain.
const (
	// Active settings run a program, redirect the repository, or are git's and not known to do neither.
	Active Class = iota
	// Plain settings do neither.
	Plain
	// Foreign settings lie in a section that git does not read, under a name that suggests no program.
	Foreign
)

// In these tables a key with a subsection is spelt section.*.name, and a last * stands for any name.
const (
	plainKeys = `
		add.ignoreerrors advice.* am.keepcr am.threeway apply.ignorewhitespace apply.whitespace author.* blame.*
		branch.autosetupmerge branch.autosetuprebase branch.sort branch.*.description branch.*.merge branch.*.rebase
		branch.*.vscode-merge-base branch.*.gh-merge-base checkout.defaultremote checkout.guess checkout.workers
		color.* color.*.* column.* commit.cleanup commit.gpgsign commit.status commit.verbose committer.*
		core.abbrev core.autocrlf core.bare core.bigfilethreshold core.checkstat core.commentchar core.commitgraph
		core.compression core.eol core.filemode core.ignorecase core.logallrefupdates core.longpaths core.multipackindex
		core.precomposeunicode core.preloadindex core.quotepath core.repositoryformatversion core.safecrlf
		core.sparsecheckout core.sparsecheckoutcone core.splitindex core.symlinks core.trustctime core.untrackedcache
		core.whitespace diff.algorithm diff.colormoved diff.colormovedws diff.context diff.ignoresubmodules
		diff.indentheuristic diff.mnemonicprefix diff.noprefix diff.renamelimit diff.renames diff.submodule
		extensions.objectformat extensions.refstorage extensions.relativeworktrees extensions.worktreeconfig feature.*
		fetch.all fetch.parallel fetch.prune fetch.prunetags fetch.recursesubmodules fetch.writecommitgraph
		filter.*.required format.pretty format.signoff format.subjectprefix gc.auto gc.autodetach gc.autopacklimit
		gc.writecommitgraph grep.* http.lowspeedlimit http.lowspeedtime http.postbuffer http.version i18n.* index.*
		init.defaultbranch lfs.repositoryformatversion lfs.locksverify lfs.*.access lfs.*.locksverify log.*
		maintenance.auto maintenance.strategy merge.autostash merge.conflictstyle merge.ff merge.log merge.renamelimit
		merge.renames merge.stat notes.displayref notes.rewriteref pack.* pretty.* pull.autostash pull.ff pull.rebase
		push.autosetupremote push.default push.followtags push.recursesubmodules push.useforceifincludes
		rebase.abbreviatecommands rebase.autosquash rebase.autostash rebase.forkpoint rebase.missingcommitscheck
		rebase.rebasemerges rebase.stat rebase.updaterefs receive.denycurrentbranch receive.denydeletes
		receive.denynonfastforwards remote.*.fetch remote.*.followremotehead remote.*.gh-resolved remote.*.mirror
		remote.*.partialclonefilter remote.*.promisor remote.*.prune remote.*.prunetags remote.*.push
		remote.*.skipdefaultupdate remote.*.skipfetchall remote.*.tagopt rerere.* stash.* status.* submodule.active
		submodule.fetchjobs submodule.recurse submodule.*.active submodule.*.branch submodule.*.fetchrecursesubmodules
		submodule.*.ignore submodule.*.shallow tag.* user.* versionsort.* worktree.*`

	// Each of these takes a remote's address, or a remote's name where git also accepts an address.
	addressKeys = `remote.*.url remote.*.pushurl remote.pushdefault branch.*.remote branch.*.pushremote submodule.*.url`

	// Git runs these values, through a shell or as a program's path. An alias or an update runs after a "!".
	commandKeys = `
		alias.* alias.*.command browser.*.cmd browser.*.path core.alternaterefscommand core.askpass core.editor
		core.fsmonitor core.gitproxy core.pager core.sshcommand credential.helper credential.*.helper diff.external
		diff.*.command diff.*.textconv difftool.*.cmd difftool.*.path filter.*.clean filter.*.process filter.*.smudge
		gc.recentobjectshook gpg.program gpg.*.defaultkeycommand gpg.*.program guitool.*.cmd hook.*.command imap.tunnel
		instaweb.httpd interactive.difffilter lfs.*.clean lfs.*.path lfs.*.smudge man.*.cmd man.*.path merge.*.driver
		mergetool.*.cmd mergetool.*.path pager.* remote.*.receivepack remote.*.uploadpack sendemail.cccmd
		sendemail.headercmd sendemail.sendmailcmd sendemail.smtpserver sendemail.tocmd sequence.editor
		submodule.*.update tar.*.command trailer.*.cmd trailer.*.command uploadpack.packobjectshook`

	// Git reads the files that these name as data.
	fileKeys = `
		blame.ignorerevsfile commit.template core.attributesfile core.excludesfile diff.orderfile fetch.*.skiplist
		format.signaturefile fsck.skiplist gpg.*.allowedsignersfile gpg.*.revocationfile http.sslcainfo http.sslcapath
		http.*.sslcainfo http.*.sslcapath mailmap.file receive.*.skiplist`

	// Git takes hooks from the directories that these name.
	hookKeys = `core.hookspath init.templatedir`

	includeKeys = `include.path includeif.*.path`

	gitSections = `
		add advice alias am apply attr author bitmappseudomerge blame branch browser bundle checkout clean clone color
		column commit commitgraph committer completion core credential credentialcache credentialstore diff difftool
		extensions fastimport feature fetch filter format fsck fsmonitor gc gitcvs gitweb gpg grep gui guitool help hook
		http i18n imap include includeif index init instaweb interactive lfs log lsrefs mailinfo mailmap maintenance man
		merge mergetool notes pack pager pretty promisor protocol pull push rebase receive reftable remote remotes repack
		rerere revert safe sendemail sequence showbranch sparse splitindex ssh stash status submodule svn svn-remote tag
		tar trace2 trailer transfer uploadarchive uploadpack url user versionsort web worktree`

	// An alias for one of these runs no program of the alias's choosing.
	plainCommands = `add blame branch checkout cherry-pick commit diff log reflog reset restore shortlog show stash status switch tag`

	programWords = `bin cmd command dir driver editor exec file helper hook pager path program run script shell tool`
)

var tables = sync.OnceValue(func() map[string]map[string]bool {
	all := map[string]map[string]bool{}
	for _, table := range []string{plainKeys, addressKeys, commandKeys, fileKeys, hookKeys, includeKeys, gitSections, plainCommands} {
		all[table] = map[string]bool{}
		for entry := range strings.FieldsSeq(table) {
			all[table][entry] = true
		}
	}
	return all
})

func (s Setting) listedIn(table string) bool {
	section, _, name := s.Split()
	if strings.Contains(s.header(), ".") {
		section += ".*"
	}
	entries := tables()[table]
	return entries[section+"."+name] || entries[section+".*"]
}

// Classify says what a setting can make git do.
func Classify(s Setting) Class {
	section, subsection, name := s.Split()
	plain := false
	switch {
	case s.IsAddress():
		plain = plainAddress(s.Value)
	case s.Key == "core.fsmonitor", section == "pager":
		plain = s.boolean()
	case section == "submodule" && name == "update":
		plain = slices.Contains([]string{"checkout", "merge", "rebase", "none"}, s.Value)
	case section == "alias" && subsection == "":
		plain = plainAlias(s.Value)
	case s.header() == "filter.lfs" && name != "required":
		plain = slices.Contains([]string{"git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process"}, s.Value)
	case !tables()[gitSections][section]:
		if !containsAny(strings.ToLower(s.Key), programWords) && !strings.HasPrefix(s.Value, "!") {
			return Foreign
		}
	default:
		plain = s.listedIn(plainKeys)
	}
	if plain {
		return Plain
	}
	return Active
}

func containsAny(text, words string) bool {
	for word := range strings.FieldsSeq(words) {
		if strings.Contains(text, word) {
			return true
		}
	}
	return false
}

// plainAddress refuses the forms helper::address and helper://address, each of which names a program.
func plainAddress(address string) bool {
	if strings.HasPrefix(address, "-") || strings.ContainsAny(address, "\r\n") {
		return false
	}
	end := 0
	for end < len(address) && (isNameByte(address[end]) || address[end] == '+' || address[end] == '.') {
		end++
	}
	if strings.HasPrefix(address[end:], "://") {
		return slices.Contains([]string{"https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"}, address[:end])
	}
	return !strings.HasPrefix(address[end:], "::")
}

func plainAlias(value string) bool {
	command, arguments, _ := strings.Cut(value, " ")
	// Quotes could spell an option in pieces, and git accepts the start of an option's name for all of it.
	arguments = strings.NewReplacer(`"`, "", `'`, "", `\`, "").Replace(arguments)
	return tables()[plainCommands][command] && !containsAny(arguments, "--ou --ext --str -X")
}

// IsAddress reports whether the setting's value is a remote's address.
func (s Setting) IsAddress() bool { return s.listedIn(addressKeys) }

// LocalAddress returns the path of a remote on this machine, if the setting names one. It may be relative.
func (s Setting) LocalAddress() (path string, ok bool) {
	if !s.IsAddress() {
		return "", false
	}
	if rest, isURL := strings.CutPrefix(s.Value, "file://"); isURL {
		return rest[max(0, strings.IndexByte(rest, '/')):], true
	}
	beforeSlash, _, _ := strings.Cut(s.Value, "/")
	return s.Value, !strings.Contains(beforeSlash, ":")
}

// Includes reports whether the setting names another config.
func (s Setting) Includes() bool { return s.listedIn(includeKeys) && s.Value != "" }

// NamesHooks reports whether the setting names a directory that hooks come from.
func (s Setting) NamesHooks() bool { return s.listedIn(hookKeys) && s.Value != "" }

// NamesFile reports whether the setting names a file that git reads as data.
func (s Setting) NamesFile() bool {
	if s.Key == "user.signingkey" {
		return strings.HasSuffix(s.Value, ".pub")
	}
	return s.listedIn(fileKeys) && s.Value != ""
}

// CommandWords returns the words of the command that the setting runs, or none. It is no shell: it only has to find the
// paths of programs. The whole command comes first, since it may be one path with spaces in it.
func (s Setting) CommandWords() []string {
	command, marked := strings.CutPrefix(s.Value, "!")
	section, _, _ := s.Split()
	needsMark := section == "alias" || section == "submodule"
	if !s.listedIn(commandKeys) || s.boolean() || needsMark && !marked {
		return nil
	}
	words := []string{command}
	var word []byte
	var quote byte
	for i := 0; i <= len(command); i++ {
		switch {
		case i == len(command) || quote == 0 && strings.IndexByte(" \t\n;|&()<>`", command[i]) >= 0:
			if len(word) > 0 {
				words = append(words, string(word))
			}
			word = nil
		case command[i] == quote:
			quote = 0
		case quote == 0 && (command[i] == '"' || command[i] == '\''):
			quote = command[i]
		case command[i] == '\\' && quote == 0 && i+1 < len(command):
			i++
			word = append(word, command[i])
		default:
			word = append(word, command[i])
		}
	}
	return words
}
