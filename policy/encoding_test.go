package policy

import "testing"

func TestAnOptionalMemberIsLeftOutUntilItIsSet(t *testing.T) {
	encoded := object{
		optional("Flag", false),
		{"Always", 0},
		optional("Unset", []string(nil)),
		optional("Empty", []string{}),
		optional("Map", map[string]string{}),
		optional("Struct", struct{ N int }{}),
		optional("Set", []int{1}),
	}.appendTo(nil)
	if want := `{"Always":0,"Set":[1]}`; string(encoded) != want {
		t.Errorf("got %s, want %s", encoded, want)
	}
}
