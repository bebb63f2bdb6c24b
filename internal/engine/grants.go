package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"bulkhead/internal/audit"
	"bulkhead/internal/authorize"
	"bulkhead/internal/egress/hosts"
	"bulkhead/internal/grants"
	"bulkhead/internal/mounts"
	"bulkhead/internal/sandbox"
	"bulkhead/policy"
)

// This file holds what a person grants, or takes back, while the engine runs.

// Allowing is a person's request to widen the policy, or to undo that. The caller must know that it comes from a person.
type Allowing struct {
	Grants []grants.Grant
	// Save also keeps the grants for all that starts later in the workspace.
	Save bool
	// Via names the front end, for the audit log.
	Via string
}

// Granted is a grant that is in force.
type Granted struct {
	grants.Grant
	Saved bool `json:"saved"`
}

// Grants lists what the policy has beyond the operator's profile and flags.
func (e *Engine) Grants() []Granted {
	saved, _ := grants.Saved(e.config.Dirs, e.Workspace()) // a damaged file is reported by whatever needs it
	list := []Granted{}
	for _, grant := range e.profiles.grants() {
		list = append(list, Granted{Grant: grant, Saved: slices.Contains(saved, grant)})
	}
	return list
}

// Allow records grants and puts them in force, all or none. It returns sentences for the person.
func (e *Engine) Allow(a Allowing) (notes []string, err error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	if err := e.checkGrants(a.Grants); err != nil {
		return nil, err
	}
	current := e.Policy()
	var added []grants.Grant
	for _, grant := range a.Grants {
		if grant.In(current) && !a.Save {
			notes = append(notes, fmt.Sprintf("Already allowed: %s", grant))
		} else if !grant.In(current) && !slices.Contains(added, grant) {
			added = append(added, grant)
		}
	}
	if len(added) == 0 && !a.Save {
		return notes, nil
	}
	command, keep := grants.Command+" "+grants.Join(added), func() error { return nil }
	if a.Save {
		command = grants.SaveCommand + " " + grants.Join(a.Grants)
		keep = func() error { return grants.Save(e.config.Dirs, e.Workspace(), a.Grants) }
	}
	effect, err := e.regrant(append(e.profiles.grants(), added...), command, a.Via, keep)
	if err != nil {
		return nil, err
	}
	e.approveListedHosts(a.Via)
	if len(added) > 0 && !e.config.OneShot {
		notes = append(notes, "Allowed: "+grants.Join(added))
		notes = append(notes, e.describeWidening(effect)...)
		notes = append(notes, e.unpublished(added)...)
	}
	if a.Save {
		notes = append(notes, e.describeSaving(a.Grants)...)
	}
	return notes, nil
}

// Revoke takes grants back, and forgets those of them that are saved. It returns sentences for the person.
func (e *Engine) Revoke(a Allowing) (notes []string, err error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	saved, err := grants.Saved(e.config.Dirs, e.Workspace())
	if err = cmp.Or(e.unusable, err, checkSpelling(a.Grants)); err != nil {
		return nil, err
	}
	held, base := e.profiles.grants(), e.profiles.basePolicy()
	keep := func() error { return nil }
	for _, grant := range a.Grants {
		const fromStart = "%s comes from the server's flags or profile; take it out there, and restart the client"
		switch {
		case slices.Contains(saved, grant):
			keep = func() error { return grants.Forget(e.config.Dirs, e.Workspace(), a.Grants) }
		case slices.Contains(held, grant):
		case grant.In(base):
			return nil, fmt.Errorf(fromStart, grant)
		default:
			return nil, fmt.Errorf("%s is not granted; `bulkhead allow --list` shows what is", grant)
		}
		if grant.In(base) {
			notes = append(notes, fmt.Sprintf("It still holds: "+fromStart+".", grant))
		}
	}
	left := slices.DeleteFunc(held, func(grant grants.Grant) bool { return slices.Contains(a.Grants, grant) })
	effect, err := e.regrant(left, grants.Command+" --remove "+grants.Join(a.Grants), a.Via, keep)
	if err != nil {
		return nil, err
	}
	return slices.Concat([]string{"Taken back: " + grants.Join(a.Grants)}, notes, describeNarrowing(effect)), nil
}

func checkSpelling(list []grants.Grant) error {
	if len(list) == 0 {
		return errors.New("no grant is given; name a host, a port or a path")
	}
	for _, grant := range list {
		if usual, err := grants.New(grant.Flag, grant.Value); err != nil {
			return err
		} else if usual != grant {
			return fmt.Errorf("write %s as %s", grant, usual)
		}
	}
	return nil
}

// checkGrants finds what is wrong with grants before anything is recorded or changed.
func (e *Engine) checkGrants(list []grants.Grant) error {
	if err := cmp.Or(e.unusable, checkSpelling(list)); err != nil {
		return err
	}
	current := e.Policy()
	if current.Unconfined {
		return fmt.Errorf("profile %s has no sandbox, so there is nothing to allow", current.Profile)
	}
	pool, err := e.sandboxes.NewPool(grants.Apply(current, list))
	if err != nil {
		return err
	}
	explainer, err := pool.Explainer()
	if err == nil {
		err = explainer.Err()
	}
	if err != nil {
		return err
	}
	for _, grant := range list {
		if !grant.IsPath() {
			continue
		}
		// A grant that a rule overrides would be listed as made, and do nothing.
		if verdict := explainer.Path(mounts.RealPath(grant.Value), grant.Flag == grants.Write); !verdict.Allowed {
			return fmt.Errorf("%s would have no effect: %s", grant, verdict.Rule)
		}
	}
	return nil
}

// regrant records a change of grants, makes it, and then calls keep. If any of that fails, the earlier grants stand.
func (e *Engine) regrant(list []grants.Grant, command, via string, keep func() error) (sandbox.Effect, error) {
	before, earlier := e.Policy(), e.profiles.grants()
	after := grants.Apply(e.profiles.basePolicy(), list)
	record := audit.Record{
		Kind: audit.KindConfig, Command: command, Profile: before.Profile, PolicyDigest: after.Digest(),
		Details: map[string]any{"via": via, "previous_policy_digest": before.Digest()},
	}
	if err := e.Log.Append(record); err != nil {
		return sandbox.Effect{}, err
	}
	// Half a change is worse than either whole, so this does not end with the request. Closing the engine ends it.
	ctx := context.Background()
	effect, err := e.profiles.regrant(ctx, list)
	if err == nil {
		err = keep()
	}
	if err != nil {
		_, undoing := e.profiles.regrant(ctx, earlier)
		record.PolicyDigest = before.Digest()
		record.Reason = err.Error()
		record.Details = map[string]any{"via": via, "refused": true}
		return effect, errors.Join(fmt.Errorf("nothing was changed: %w", err), undoing, e.Log.Append(record))
	}
	e.table.announce()
	return effect, nil
}

// approveListedHosts lets the connections go on that wait for a person, and that the policy has come to allow.
func (e *Engine) approveListedHosts(via string) {
	allowed, _ := hosts.Parse(e.Policy().Net.AllowHosts) // checked when they were granted
	questions, _ := e.Questions.List()
	for _, question := range questions {
		host, port, err := hosts.Split(question.Subject, 0)
		if question.Kind == authorize.KindHost && err == nil && allowed.Check(host, port).Allowed {
			e.Questions.Settle(question.Ref, authorize.Answer{Approved: true, Via: via})
		}
	}
}

const newSandbox = "Later commands get a new sandbox, with the same directory and variables, and its own /tmp and loopback."

func (e *Engine) describeWidening(effect sandbox.Effect) (notes []string) {
	switch {
	case e.config.Resident != nil && effect.Behind > 0:
		notes = append(notes, "The kernel keeps a running agent to the paths that it started with. Quit it, and it prints the command "+
			"that resumes its conversation with this grant.")
	case effect.Deferred:
		notes = append(notes, "Changes are held for review, which allows one sandbox at a time, so this takes effect once no job is running.")
	case effect.Replaced && effect.Behind > 0:
		notes = append(notes, newSandbox, fmt.Sprintf("The running jobs (%d) go on in the old one, without this grant.", effect.Behind))
	case effect.Replaced:
		notes = append(notes, newSandbox)
	}
	if effect.Unproxied > 0 {
		notes = append(notes, fmt.Sprintf("The running jobs (%d) started with no proxy in their variables; restart one that needs a host.", effect.Unproxied))
	}
	return notes
}

func describeNarrowing(effect sandbox.Effect) (notes []string) {
	if effect.Replaced {
		notes = append(notes, newSandbox)
	}
	if effect.Behind > 0 {
		notes = append(notes, fmt.Sprintf("The running jobs (%d) keep the paths that they started with, until they end.", effect.Behind))
	}
	return notes
}

func (e *Engine) describeSaving(list []grants.Grant) []string {
	notes := []string{fmt.Sprintf("Saved for %s in %s: %s", e.Workspace(), grants.Path(e.config.Dirs), grants.Join(list))}
	current := e.Policy()
	for _, grant := range list {
		if !grant.Suits(current) {
			notes = append(notes, fmt.Sprintf("Profile %s does not take %s from what is saved; give it as a flag there.", current.Profile, grant))
		}
	}
	return notes
}

// unpublished describes the ports among list that could not be published.
func (e *Engine) unpublished(list []grants.Grant) (notes []string) {
	reasons := e.profiles.operators().pool.Unpublished()
	for _, grant := range list {
		if grant.Flag == grants.Publish && reasons[grant.Port()] != "" {
			notes = append(notes, "But "+reasons[grant.Port()]+".")
		}
	}
	return notes
}

// Problems lists what a person should know of the engine as it stands.
func (e *Engine) Problems() []string {
	problems := []string{}
	if e.unusable != nil {
		problems = append(problems, "no command can run: "+e.unusable.Error())
	}
	reasons := e.profiles.operators().pool.Unpublished()
	for _, port := range slices.Sorted(maps.Keys(reasons)) {
		problems = append(problems, reasons[port])
	}
	return problems
}

// OperatorIsReachable says that a person can now reach the engine with `bulkhead allow` and `bulkhead approve`, so that
// denials and refusals may name those.
func (e *Engine) OperatorIsReachable() {
	e.reachable.Store(true)
	e.Questions.KeepForLater()
}

// allowCommand returns the command with which a person would make a denial's fix, or "". narrower is the policy of the
// command if its caller asked for less than the operator's.
func (e *Engine) allowCommand(fix string, narrower *policy.Policy) string {
	grant, err := grants.Parse(fix)
	switch {
	case err != nil, narrower != nil && (!grant.Suits(*narrower) || grant.Flag == grants.Publish):
		return ""
	case e.reachable.Load():
		return grants.Command + " " + grant.String()
	case !e.config.Tenant && grant.Suits(e.config.Policy):
		return grants.SaveCommand + " " + grant.String()
	}
	return ""
}

// savedGrants returns the saved grants that hold under the configuration, and notices of those that cannot.
func savedGrants(c Config) (usable []grants.Grant, notices []string, err error) {
	if c.Tenant {
		return nil, nil, nil
	}
	saved, err := grants.Saved(c.Dirs, c.Policy.Workspace)
	for _, grant := range saved {
		if !grant.Suits(c.Policy) || grant.In(c.Policy) {
			continue
		}
		if why := unusableBecause(grant, c.Policy); why != "" {
			const text = "the saved grant %s is left out, since %s; `bulkhead allow --remove %[1]s` forgets it"
			notices = append(notices, fmt.Sprintf(text, grant, why))
		} else {
			usable = append(usable, grant)
		}
	}
	return usable, notices, err
}

// unusableBecause says why a saved grant would keep every command from running, if it would.
func unusableBecause(grant grants.Grant, p policy.Policy) string {
	if grant.IsPath() {
		if _, err := os.Stat(grant.Value); err != nil {
			return "the path cannot be found"
		}
	}
	opposite := map[grants.Flag][]int{grants.HostPort: p.Net.Publish, grants.Publish: p.Net.HostPorts}[grant.Flag]
	if slices.Contains(opposite, grant.Port()) {
		return "the flags or the profile have that port lead the other way"
	}
	return ""
}
