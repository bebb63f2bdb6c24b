//go:build !linux

package egress

// spliceBurst moves nothing, since only Linux can splice.
func spliceBurst(_, _ *peer, _ int64) (moved int64, err error) { return 0, nil }
