package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"bulkhead/internal/atomicfile"
	"bulkhead/internal/config"
	"bulkhead/internal/git"
	"bulkhead/internal/mounts"
	"bulkhead/policy"
)

// Commands get copies of the system's and the user's git configs, less their logins. The copies keep their includes and
// the conditions on them, so git itself decides which apply in each repository and on each branch.

const (
	privateGitConfig = ".config/git/config" // in the private home
	systemCopy       = "system"             // in gitSetup.dir, as is the next
	// globalAsGiven is the private home's config as last written, which tells what commands have changed in it since.
	globalAsGiven = "global"
)

// gitVariables change what git does, and hold no login.
const gitVariables = `EMAIL GIT_ATTR_NOSYSTEM GIT_AUTHOR_DATE GIT_CEILING_DIRECTORIES GIT_COMMITTER_DATE GIT_CONFIG_NOSYSTEM
	GIT_DEFAULT_HASH GIT_DEFAULT_REF_FORMAT GIT_INDEX_VERSION GIT_LFS_SKIP_SMUDGE GIT_MERGE_AUTOEDIT GIT_NOTES_REF
	GIT_OPTIONAL_LOCKS GIT_TEMPLATE_DIR`

// userConfigs are the configs that apply to every repository. Each list starts with one file, and goes on with its includes.
type userConfigs struct {
	system []git.Config
	global [][]git.Config
	// variables are the settings that GIT_CONFIG_COUNT gives.
	variables []git.Setting
}

func readUserConfigs(dirs config.Dirs) (u userConfigs) {
	if !(git.Setting{Value: os.Getenv("GIT_CONFIG_NOSYSTEM")}).True() {
		u.system = git.ReadConfigs(systemGitConfig(), dirs.Home)
	}
	files := []string{filepath.Join(userGitDir(dirs), "config"), filepath.Join(dirs.Home, ".gitconfig")}
	if file, set := os.LookupEnv("GIT_CONFIG_GLOBAL"); set && file != "" {
		files = []string{absolute(file)}
	}
	for _, file := range files {
		u.global = append(u.global, git.ReadConfigs(file, dirs.Home))
	}
	count, _ := strconv.Atoi(os.Getenv("GIT_CONFIG_COUNT"))
	for i := range count {
		key := os.Getenv("GIT_CONFIG_KEY_" + strconv.Itoa(i))
		if !strings.Contains(key, ".") {
			break
		}
		first, last := strings.IndexByte(key, '.'), strings.LastIndexByte(key, '.')
		key = strings.ToLower(key[:first]) + key[first:last] + strings.ToLower(key[last:])
		u.variables = append(u.variables, git.Setting{Key: key, Value: os.Getenv("GIT_CONFIG_VALUE_" + strconv.Itoa(i))})
	}
	return u
}

func (u userConfigs) all() []git.Config {
	all := slices.Concat(u.system, slices.Concat(u.global...))
	if len(u.variables) > 0 {
		all = append(all, git.Config{Path: os.DevNull, Settings: u.variables})
	}
	return all
}

func userGitDir(dirs config.Dirs) string { return filepath.Join(filepath.Dir(dirs.Config), "git") }

func absolute(path string) string {
	resolved, _ := filepath.Abs(path) // fails only with no current directory, where the file cannot be read either
	return resolved
}

// systemGitConfig is /etc/gitconfig for a distribution's git, and lies under the prefix of any other.
func systemGitConfig() string {
	if file := os.Getenv("GIT_CONFIG_SYSTEM"); file != "" {
		return absolute(file)
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if _, err := os.Stat(filepath.Join(dir, "git")); err != nil || !filepath.IsAbs(dir) {
			continue
		}
		own := filepath.Join(filepath.Dir(dir), "etc", "gitconfig")
		if _, err := os.Stat(own); err == nil {
			return own
		}
		break
	}
	return "/etc/gitconfig"
}

// addGitSettings makes git inside read what git on the host would, and grants the files and programs that this names.
func (s *Setup) addGitSettings() {
	g, p := &s.git, &s.Policy
	g.dir = filepath.Join(mounts.RealPath(s.dirs.Cache), "git", Key(p.Workspace)+"-"+string(p.Access))
	g.copies = map[string]string{}
	p.Write = append(p.Write, g.dir)
	s.PrivateDir = g.dir

	var global []git.Setting
	for _, configs := range g.user.global {
		global = append(global, s.carry(configs)...)
	}
	g.global = git.Format(global)
	if system := g.user.system; system != nil && !s.readsAsItIs(system) {
		g.copies[systemCopy] = git.Format(s.carry(system))
		s.setDefault("GIT_CONFIG_SYSTEM", filepath.Join(g.dir, systemCopy))
	}
	if variables := s.carry([]git.Config{{Path: os.DevNull, Settings: g.user.variables}}); len(variables) > 0 {
		s.setDefault("GIT_CONFIG_COUNT", strconv.Itoa(len(variables)))
		for i, setting := range variables {
			s.setDefault("GIT_CONFIG_KEY_"+strconv.Itoa(i), setting.Key)
			s.setDefault("GIT_CONFIG_VALUE_"+strconv.Itoa(i), setting.Value)
		}
	}
	for name := range strings.FieldsSeq(gitVariables) {
		if value := os.Getenv(name); value != "" {
			s.setDefault(name, value)
		}
	}
	s.grant(os.Getenv("GIT_TEMPLATE_DIR"))

	for _, config := range g.user.all() {
		s.hideIfItHoldsLogin(config)
		s.grantNamed(config.Settings, func(string) bool { return true })
	}
	for i, config := range g.own {
		if included := i > 0 && filepath.Base(config.Path) != "config.worktree"; included {
			s.grantForGit("include.path", config.Path, looksLikeGits)
		}
		s.grantNamed(config.Settings, looksLikeGits)
	}
	for _, target := range git.LinkedHooks(filepath.Join(g.repository.Common, "hooks")) {
		s.grantForGit("a hook", target, looksLikeGits)
	}
}

// readsAsItIs reports whether git inside can use the system's config where it lies, which spares most users a copy.
func (s *Setup) readsAsItIs(system []git.Config) bool {
	file := system[0]
	if file.Path != "/etc/gitconfig" {
		return false
	}
	unchanged := len(system) == 1 && slices.Equal(s.carry(system), file.Settings) && !git.HoldsLogin(file.Text)
	return errors.Is(file.Err, fs.ErrNotExist) || unchanged && s.Policy.Image == ""
}

// carry returns the settings that commands get for the first of configs, and notes copies of the others.
func (s *Setup) carry(configs []git.Config) []git.Setting {
	for _, included := range configs[1:] {
		s.git.copies[copyName(included.Path)] = git.Format(s.carryFile(included))
	}
	return s.carryFile(configs[0])
}

func copyName(included string) string { return "include-" + Key(included) }

func (s *Setup) carryFile(config git.Config) (carried []git.Setting) {
	if config.Err != nil && config.Text != "" {
		s.notice("in %s, %v, so the settings from there on do not apply in the sandbox", config.Path, config.Err)
	}
	for _, setting := range git.WithoutLogins(config.Settings) {
		section, _, name := setting.Split()
		if name == "proxy" && (section == "http" || section == "remote") && !s.Policy.Net.Open {
			continue // it is out of reach, and would stand in the way of Bulkhead's own
		}
		if setting.Includes() {
			included := git.ExpandPath(setting.Value, s.dirs.Home, filepath.Dir(config.Path))
			setting.Key = s.anchorCondition(setting.Key, config.Path)
			setting.Value = filepath.Join(s.git.dir, copyName(included))
		}
		carried = append(carried, setting)
	}
	return carried
}

// anchorCondition spells out a gitdir condition that starts at the home or at the config's own directory, since the copy
// lies elsewhere.
func (s *Setup) anchorCondition(key, configPath string) string {
	// Git reads wildcards in the home's path, but not in the config's.
	starts := map[string]string{"~/": mounts.RealPath(s.dirs.Home), "./": mounts.Quote(filepath.Dir(mounts.RealPath(configPath)))}
	for _, condition := range []string{"includeif.gitdir:", "includeif.gitdir/i:"} {
		for start, dir := range starts {
			if rest, ok := strings.CutPrefix(key, condition+start); ok {
				return condition + dir + "/" + rest
			}
		}
	}
	return key
}

// hideIfItHoldsLogin covers a config that lies in a tree which commands can read, such as /etc.
func (s *Setup) hideIfItHoldsLogin(config git.Config) {
	p := &s.Policy
	path := mounts.RealPath(config.Path)
	if policy.BeneathAny(path, p.System) && config.HoldsLogin() {
		p.Hidden = append(p.Hidden, mounts.Quote(path))
		// Git LFS and pre-commit clear GIT_CONFIG_SYSTEM, and git stops at a config that it may not read.
		s.standIn(path, git.Format(s.carryFile(config)))
	}
}

// grantNamed grants the files, hooks and programs that settings name, as far as plausible accepts their paths.
func (s *Setup) grantNamed(settings []git.Setting, plausible func(path string) bool) {
	tree := s.git.repository.Tree
	for _, setting := range git.WithoutLogins(settings) {
		paths := setting.Programs(tree, s.dirs.Home)
		if setting.NamesFile() || setting.NamesHooks() {
			paths = []string{git.ExpandPath(setting.Value, s.dirs.Home, tree)}
		}
		if setting.NamesHooks() {
			paths = slices.Concat(paths, git.LinkedHooks(paths[0]), git.LinkedHooks(filepath.Join(paths[0], "hooks")))
		}
		for _, path := range paths {
			s.grantForGit(setting.Key, path, plausible)
		}
	}
}

// grantForGit grants one path that git's settings name. Git passes over many a missing file in silence, so the result
// tells of any that is withheld.
func (s *Setup) grantForGit(namedBy, path string, plausible func(path string) bool) {
	p := &s.Policy
	target := mounts.RealPath(path)
	granted := slices.Concat([]string{p.Workspace, "/dev"}, p.System, p.Read, p.Write)
	info, err := os.Stat(path)
	// What a link in the workspace leads to is not granted, since a command could have made the link.
	if err != nil || policy.BeneathAny(path, granted) && (policy.BeneathAny(target, granted) || policy.Beneath(path, p.Workspace)) {
		return
	}
	why := ""
	switch home := mounts.RealPath(s.dirs.Home); {
	case policy.Beneath(home, target):
		why = "it holds your whole home"
	case !plausible(strings.TrimPrefix(path, s.dirs.Home)) || !plausible(strings.TrimPrefix(target, home)):
		why = "only the repository's own config names it"
	case !info.IsDir() && fileHoldsLogin(path):
		why = "it seems to hold a login"
	default:
		s.grant(path)
		return
	}
	s.notice("git cannot use %s (%s) in the sandbox, because %s; grant it with --read", path, namedBy, why)
}

func fileHoldsLogin(path string) bool {
	config := git.ReadConfig(path)
	if strings.Contains(config.Text, "\x00") { // a compiled program has all kinds of words in it
		return false
	}
	return git.HoldsLogin(config.Text) || config.Err == nil && config.HoldsLogin()
}

// looksLikeGits limits what a repository's own config can bring in. It may have come in an archive, and could name any file.
func looksLikeGits(path string) bool {
	path = strings.ToLower(path)
	if strings.Contains(path, "credential") || strings.Contains(path, "token") {
		return false
	}
	words := strings.Fields("gitconfig /git/ hook ignore exclude attributes template message mailmap signers .pub .inc /bin/")
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(path, word) })
}

// prepareGit writes the copies. Commands own the directories that they go to, so a write that they have made impossible is
// an error that names the way out.
func (s Setup) prepareGit() error {
	g := s.git
	if g.separate && git.Pointer(s.separateNote()) != g.repository.GitDir {
		err := os.MkdirAll(filepath.Dir(s.separateNote()), 0o700)
		if err = cmp.Or(err, atomicfile.Write(s.separateNote(), []byte(g.repository.GitDir), 0o600)); err != nil {
			return fmt.Errorf("note the workspace's git directory: %w", err)
		}
	}
	if err := s.writeGitCopies(); err != nil {
		return fmt.Errorf("copy git's settings: %w; remove %s, or set XDG_CACHE_HOME to a place that you can write", err, g.dir)
	}
	return nil
}

func (s Setup) writeGitCopies() error {
	g := s.git
	if err := os.MkdirAll(g.dir, 0o700); err != nil {
		return err
	}
	dir, err := os.OpenRoot(g.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	home, err := os.OpenRoot(s.home.dir)
	if err != nil {
		return err
	}
	defer home.Close()
	for name, text := range g.copies {
		err = errors.Join(err, keep(dir, name, text))
	}
	for _, name := range []string{"ignore", "attributes"} { // git reads these with no setting that names them
		text, _ := git.ReadFile(filepath.Join(userGitDir(s.dirs), name))
		err = errors.Join(err, keep(home, ".config/git/"+name, text))
	}

	// What `git config --global` set inside stays, on top of whatever the host has changed.
	text := g.global
	given, known := atomicfile.ReadIn(dir, globalAsGiven, git.MaxConfig)
	if current, present := atomicfile.ReadIn(home, privateGitConfig, git.MaxConfig); known && present && current != given {
		before, _ := git.Parse(given)
		if after, unreadable := git.Parse(current); unreadable == nil {
			text = git.Edit(text, git.Diff(before, after))
		}
	}
	return errors.Join(err, keep(home, privateGitConfig, text), keep(dir, globalAsGiven, g.global))
}

// keep makes a file hold text, and clears away whatever a command has put in its way. An absent file counts as empty.
func keep(root *os.Root, name, text string) error {
	if current, _ := atomicfile.ReadIn(root, name, git.MaxConfig); current == text {
		return nil
	}
	for _, dir := range []string{filepath.Dir(filepath.Dir(name)), filepath.Dir(name)} {
		if info, err := root.Stat(dir); err != nil || !info.IsDir() {
			_ = root.Remove(dir)
			_ = root.Mkdir(dir, 0o700) // the write reports what is still wrong
		}
	}
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		_ = root.RemoveAll(name)
	}
	return atomicfile.WriteIn(root, name, []byte(text), 0o600)
}
