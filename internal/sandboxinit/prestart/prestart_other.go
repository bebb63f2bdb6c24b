//go:build !linux

package prestart

// InitArg is unused here, where the init is no process of its own.
const InitArg = "__init"

// Discard has nothing to do, since no init is prestarted.
func Discard() {}

// AnonymousPipe is false, so that a command's input is always copied to it.
func AnonymousPipe(int) bool { return false }
