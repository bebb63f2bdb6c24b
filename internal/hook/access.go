package hook

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/config"
	"bulkhead/internal/denials"
	"bulkhead/internal/grants"
	"bulkhead/internal/guard/judge"
	"bulkhead/internal/mask"
	"bulkhead/internal/mounts"
	"bulkhead/internal/workspace"
	"bulkhead/policy"
)

// gate judges the paths of one call.
type gate struct {
	setup workspace.Setup
	dirs  config.Dirs
	// dir is where relative paths start.
	dir     string
	places  []place
	useExec string

	explainer *denials.Explainer
}

// check returns why the first access that is refused is.
func (g gate) check(accesses []access) error {
	p := g.setup.Policy
	if p.Unconfined {
		return nil
	}
	if !filepath.IsAbs(g.dir) {
		return errors.New("the client did not say in which directory it works")
	}
	// The private home and the like are made only when a sandbox opens.
	isMissing := func(path string) bool {
		_, err := os.Lstat(path)
		return errors.Is(err, fs.ErrNotExist)
	}
	p.Read = slices.DeleteFunc(slices.Clone(p.Read), isMissing)
	p.Write = slices.DeleteFunc(slices.Clone(p.Write), isMissing)
	g.explainer = denials.New(p)
	if err := g.explainer.Err(); err != nil {
		return err
	}
	for _, a := range accesses {
		for _, path := range readings(a.path, g.dir, g.dirs.Home) {
			if err := g.checkPath(a, path); err != nil {
				verb := map[kind]string{reads: "read", searches: "search", writes: "write"}[a.kind]
				return fmt.Errorf("it may not %s %s: %w", verb, a.path, err)
			}
		}
	}
	return nil
}

func (g gate) checkPath(a access, path string) error {
	resolved, err := follow(path)
	if err != nil {
		return err
	}
	if g.isClientsOwn(path, resolved, a.kind == writes) {
		return nil
	}
	if verdict := g.explainer.HostPath(resolved, a.kind == writes); !verdict.Allowed {
		return g.refusal(verdict)
	}
	if a.kind == writes {
		// The host obeys a protected name even where it is a link to an ordinary file.
		return cmp.Or(g.checkWrite(resolved), g.checkWrite(filepath.Clean(path)), g.checkSecrets(resolved, ""))
	}
	if info, _ := os.Stat(resolved); a.kind == reads && (info == nil || info.IsDir()) {
		return nil
	}
	if a.kind == searches {
		if hidden := g.explainer.HiddenBeneath(resolved); hidden != "" {
			return fmt.Errorf("it holds %s, which is hidden. %s", hidden, g.useExec)
		}
	}
	return g.checkSecrets(resolved, a.pattern)
}

func (g gate) refusal(verdict denials.Verdict) error {
	const tell = "%s. Do not work around this, but tell the user the fix: %s"
	if verdict.Fix == "" {
		return fmt.Errorf("%s. %s", verdict.Rule, g.useExec)
	}
	if grant, err := grants.Parse(verdict.Fix); err == nil {
		return fmt.Errorf(tell, verdict.Rule, "`"+grants.Command+" "+grant.String()+"`")
	}
	return fmt.Errorf(tell, verdict.Rule, verdict.Fix)
}

// isClientsOwn reports whether a path is in one of the client's places.
func (g gate) isClientsOwn(path, resolved string, write bool) bool {
	for _, place := range g.places {
		if !filepath.IsAbs(place.dir) || (write && (!place.takesNotes || !strings.HasSuffix(resolved, ".md"))) {
			continue
		}
		// Skills are often links to a folder elsewhere. Such a link is the user's, unless commands can write there.
		top := place.dir
		if rest, isInside := strings.CutPrefix(filepath.Clean(path), place.dir+"/"); isInside && !write {
			first, _, _ := strings.Cut(rest, "/")
			top = filepath.Join(top, first)
		}
		if policy.BeneathAny(mounts.RealPath(place.dir), append([]string{g.setup.Policy.Workspace}, g.setup.Policy.Write...)) {
			continue
		}
		if top, err := follow(top); err == nil && policy.Beneath(resolved, top) {
			return true
		}
	}
	return false
}

// checkWrite refuses what would make the host run something. An edit's outcome is not known ahead, so a file that is
// judged by its content is refused whatever that would be.
func (g gate) checkWrite(path string) error {
	scope := g.setup.Protection
	if verdict := judge.New(scope).Change(path, "", judge.Version{Unread: true}); verdict.Action == judge.Hold {
		return fmt.Errorf("%s. %s: what that writes there waits for the user's review", verdict.Reason, g.useExec)
	}
	// An index or a HEAD can lead git to another repository's settings, and only what commands write is vetted for that.
	inGit := slices.Contains(strings.Split(strings.ToLower(path), "/"), ".git") || policy.Beneath(path, scope.Repository.Common)
	if inGit && !policy.BeneathAny(path, scope.Lifted) {
		return fmt.Errorf("it is one of git's own files. %s", g.useExec)
	}
	return nil
}

// checkSecrets refuses to show a value from a .env file, since only a command's output can be masked. path may be a
// directory that is searched for a pattern.
func (g gate) checkSecrets(path, pattern string) error {
	p := g.setup.Policy
	info, _ := os.Stat(path) // what is absent has no secrets
	project := p.Workspace
	if tree := g.setup.Protection.Repository.Tree; policy.Beneath(project, tree) && slices.Contains(p.Read, tree) {
		project = tree // the workspace is a subdirectory of it
	}
	if p.ShowDotenv || info == nil || (!policy.Beneath(path, project) && !policy.Beneath(project, path)) {
		return nil
	}
	files := mask.Dotenv{Skip: func(file string) bool { return !policy.Beneath(file, path) || !mayMatch(pattern, file) }}
	if info.IsDir() {
		g.noteDotenvFiles(&files, path)
	} else {
		files.Note(filepath.Dir(path), filepath.Base(path))
	}
	if files.Set() != nil {
		return fmt.Errorf("it could show secrets from a .env file. %s, which masks them", g.useExec)
	}
	return nil
}

// noteDotenvFiles notes at least the .env files under dir.
func (g gate) noteDotenvFiles(files *mask.Dotenv, dir string) {
	known, ok := dotenvFiles(g.dirs, g.setup.Policy.Workspace)
	if !ok {
		const levels = 3 // as far as a server looks before its watcher has
		files.Search(dir, levels)
	}
	for _, file := range known {
		files.Note(filepath.Dir(file), filepath.Base(file))
	}
}

// mayMatch errs towards yes, since clients differ in their patterns.
func mayMatch(pattern, file string) bool {
	expression, err := regexp.Compile("(?ims)" + pattern)
	text, ok := judge.Host{}.Read(file)
	return err != nil || !ok || expression.MatchString(text) || strings.Contains(strings.ToLower(text), strings.ToLower(pattern))
}
