// Package all is the one place that names the backends. A new backend gets a folder beside this one, implements
// backends.Backend, and joins the list in all_linux.go. It also joins the conformance suite, in test/integration.
package all

// Options are what a backend needs to know beyond the policy.
type Options struct {
	// Images is the directory in which root filesystems are kept.
	Images string
	// Pull asks the registry what an image's tag means now.
	Pull bool
}
