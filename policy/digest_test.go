package policy_test

import (
	"reflect"
	"testing"
	"time"

	"bulkhead/policy"
)

// These digests were made by the release. Receipts hold such digests, and saved shells are named by them.
func TestDigestsAreThoseOfVersion1(t *testing.T) {
	full := policy.Policy{
		Profile: "dev <&> é\xff", Backend: "namespaces", Sources: []string{"/etc/p.toml"}, Unconfined: true,
		Workspace: "/w", Access: policy.Review, MountAt: "/mnt",
		System: []string{"/usr", "/etc"}, Read: []string{"/r"}, Write: []string{"/o"},
		ReadOnly: []string{".git/hooks"}, Hidden: []string{".env"},
		Toolchains: true, Anonymous: true, Fresh: true,
		PassEnv: []string{"LC_*"}, Env: map[string]string{"B": "2", "A": "1"},
		Net: policy.Net{Open: true, AllowHosts: []string{"go"}, AskHosts: true, HostPorts: []int{5432}, Publish: []int{3000}},
		Rules: policy.Rules{
			Block: []string{"rm"}, Allow: []string{"ls"}, Dirs: []string{"."}, Level: "strict", Confirm: true, Ask: []string{"git push"},
		},
		Evaluator: policy.Evaluator{
			Provider: "openai", Model: "m", URL: "http://localhost", KeyEnv: "K", Timeout: time.Second, Fast: true, Criteria: "c",
		},
		Image: "alpine", Runtime: "runsc",
		Limits: policy.Limits{
			Resources: policy.Resources{Memory: 1 << 30, CPUs: 1.5, Pids: 64},
			Total:     policy.Resources{Memory: 1 << 31, CPUs: 2, Pids: 128},
			FileSize:  1 << 20, TmpSize: 1 << 21,
		},
		Timeout: time.Minute, Require: []policy.Guarantee{policy.FSWrite}, Prefer: []policy.Guarantee{policy.Memory},
	}
	for _, c := range []struct {
		name   string
		policy policy.Policy
		want   string
	}{
		{"the zero policy", policy.Policy{}, "sha256:cf4ac497587ec3ed47b14794ccfc40bb3eb8029ffba737b332f6b3f30d181d43"},
		{"an empty allow list", policy.Policy{Rules: policy.Rules{Allow: []string{}}}, "sha256:7bdb1f38dd4d7015292d5a46447cc0a78f506cc56a433b954eda00f9d52dcca0"},
		{"every field of version 1", full, "sha256:0fd5c6cd344c33d4f646303ce25e16444abc375bacab2c6dc36100ec3b35a419"},
	} {
		if got := c.policy.Digest(); got != c.want {
			t.Errorf("%s has the digest %s, want %s; a new field goes into digest.go with optional()", c.name, got, c.want)
		}
	}
}

func TestEveryFieldHasAPlaceInTheDigest(t *testing.T) {
	var p policy.Policy
	seen := map[string]string{p.Digest(): "nothing"}
	eachLeaf(t, reflect.ValueOf(&p).Elem(), "Policy", func(path string) {
		if other, taken := seen[p.Digest()]; taken {
			t.Errorf("setting %s gives the same digest as setting %s; add it to digest.go with optional()", path, other)
			return
		}
		seen[p.Digest()] = path
	})
}

// eachLeaf sets each field under v in turn to a value other than zero, and calls visit while it is the only one set.
func eachLeaf(t *testing.T, v reflect.Value, path string, visit func(path string)) {
	if !v.CanSet() {
		t.Fatalf("%s is not exported, so this test cannot check that it has a place in the digest", path)
	}
	defer v.SetZero()
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			eachLeaf(t, v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
		return
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		eachLeaf(t, v.Index(0), path+"[0]", visit)
		return
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		eachLeaf(t, v.Elem(), path, visit)
		return
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	case v.CanFloat():
		v.SetFloat(1)
	default:
		t.Fatalf("%s is a %s, which this test cannot set yet", path, v.Kind())
	}
	visit(path)
}
