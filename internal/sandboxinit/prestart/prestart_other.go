//go:build !linux

package prestart

// InitArg is unused here, where the init is no process of its own.
const InitArg = "__init"

// Discard has nothing to do, since nothing is started ahead.
func Discard() {}

// AnonymousPipe is false, so that a command's input is always copied to it.
func AnonymousPipe(int) bool { return false }
