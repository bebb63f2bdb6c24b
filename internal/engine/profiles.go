package engine

import (
	"context"
	"maps"
	"slices"
	"sync"

	"bulkhead/backends"
	"bulkhead/internal/authorize"
	"bulkhead/internal/config"
	"bulkhead/internal/grants"
	"bulkhead/internal/sandbox"
	"bulkhead/policy"
	"bulkhead/profiles"
)

// profile is a policy that is ready for commands.
type profile struct {
	judge authorize.Judge
	pool  *sandbox.Pool
	// narrowed means that a caller asked for less than the operator allows.
	narrowed bool
	// derive gives the profile's policy from the operator's.
	derive func(operators policy.Policy) (policy.Policy, error)
}

// operatorsProfile is the name of the operator's own policy in a profileSet.
const operatorsProfile = ""

// profileSet holds the operator's policy, and those derived from it that callers have asked for.
type profileSet struct {
	sandboxes *sandbox.Manager
	dirs      config.Dirs

	// allowCommand is Engine.allowCommand.
	allowCommand func(fix string, narrower *policy.Policy) string

	mu      sync.Mutex
	base    policy.Policy  // the ceiling, until it is replaced
	granted []grants.Grant // by a person, on top of base
	current policy.Policy  // the two together
	byName  map[string]*profile
}

// start sets the operator's profile.
func (s *profileSet) start(ceiling policy.Policy, saved []grants.Grant) error {
	s.base, s.granted, s.current = ceiling, saved, grants.Apply(ceiling, saved)
	operators, err := s.build(s.current)
	s.byName = map[string]*profile{operatorsProfile: operators}
	return err
}

// build refuses a policy that could never work, and opens nothing.
func (s *profileSet) build(p policy.Policy) (*profile, error) {
	pool, err := s.sandboxes.NewPool(p)
	if err != nil {
		return nil, err
	}
	judge, err := authorize.NewJudge(pool.Policy(), s.dirs)
	if err != nil {
		return nil, err
	}
	built := &profile{judge: judge, pool: pool, derive: func(operators policy.Policy) (policy.Policy, error) { return operators, nil }}
	pool.AllowCommand = func(fix string) string {
		if built.narrowed {
			return s.allowCommand(fix, new(pool.Policy()))
		}
		return s.allowCommand(fix, nil)
	}
	return built, nil
}

func (s *profileSet) operators() *profile {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byName[operatorsProfile]
}

func (s *profileSet) basePolicy() policy.Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.base.Clone()
}

func (s *profileSet) grants() []grants.Grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.granted)
}

// regrant replaces the grants, in every profile. The effect is that on the operator's.
func (s *profileSet) regrant(ctx context.Context, list []grants.Grant) (effect sandbox.Effect, err error) {
	s.mu.Lock()
	s.granted, s.current = list, grants.Apply(s.base, list)
	current, all := s.current, maps.Clone(s.byName)
	s.mu.Unlock()
	for name, each := range all {
		p, err := each.derive(current.Clone())
		if err != nil {
			return effect, err
		}
		own, err := each.pool.Regrant(ctx, p)
		if err != nil {
			return effect, err
		}
		if name == operatorsProfile {
			effect = own
		}
	}
	return effect, nil
}

func (s *profileSet) policy() policy.Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current.Clone()
}

// find returns the operator's profile, or the narrower built-in one that a caller names.
func (s *profileSet) find(name string) (*profile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name == s.current.Profile {
		name = operatorsProfile
	}
	if found := s.byName[name]; found != nil {
		return found, nil
	}
	wanted, err := profiles.Builtin(name)
	if err != nil {
		return nil, backends.Refuse("unknown_profile", "name one of those, or leave profile out", "%v", err)
	}
	narrower, err := s.current.Narrow(wanted)
	if err != nil {
		return nil, backends.Refuse("profile_wider", "only the operator can widen the policy, with --profile",
			"profile %q is wider than %q: %v", name, s.current.Profile, err)
	}
	built, err := s.build(narrower)
	if err != nil {
		return nil, err
	}
	built.narrowed = true
	built.derive = func(operators policy.Policy) (policy.Policy, error) { return operators.Narrow(wanted) }
	s.byName[name] = built
	return built, nil
}

// replace makes fresh the operator's profile. Running jobs keep the sandbox that they have.
func (s *profileSet) replace(fresh *profile) {
	s.mu.Lock()
	var old []*sandbox.Pool
	for _, replaced := range s.byName {
		old = append(old, replaced.pool)
	}
	s.current = fresh.pool.Policy()
	s.base = grants.Without(s.current, s.granted)
	s.byName = map[string]*profile{operatorsProfile: fresh}
	s.mu.Unlock()
	s.sandboxes.Supersede(old, fresh.pool)
}

func (e *Engine) profile(name string) (*profile, error) {
	if e.unusable != nil {
		return nil, e.unusable
	}
	return e.profiles.find(name)
}

// Rooted returns a value for Request.Profile that gives the current policy with root as its workspace. root must come from
// the operator: this is the one way in which a request gets a tree that the policy does not name.
func (e *Engine) Rooted(root string) (name string, err error) {
	s := e.profiles
	s.mu.Lock()
	defer s.mu.Unlock()
	if root == s.current.Workspace {
		return operatorsProfile, nil
	}
	name = "root:" + root
	if s.byName[name] != nil {
		return name, nil
	}
	moved := func(operators policy.Policy) (policy.Policy, error) {
		operators.Workspace = root
		return operators, nil
	}
	p, _ := moved(s.current.Clone())
	built, err := s.build(p)
	if err != nil {
		return "", err
	}
	built.derive = moved
	s.byName[name] = built
	return name, nil
}

// Holds reports whether the writes of a command under the named profile are held for review.
func (e *Engine) Holds(name string) bool {
	p := e.Policy()
	return name == "review" || p.Access == policy.Review || (p.Access == policy.ReadWrite && e.sandboxes.IsRemote(p))
}

// Reviewing reports whether this engine holds any command's writes for review.
func (e *Engine) Reviewing() bool {
	s := e.profiles
	s.mu.Lock()
	asked := s.byName["review"] != nil
	s.mu.Unlock()
	return asked || e.Holds(e.Policy().Profile)
}
