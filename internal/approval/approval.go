// Package approval is the front ends' name for parts of package authorize.
package approval

import "bulkhead/internal/authorize"

// Pending is a question.
type Pending = authorize.Question

// Request is what is asked.
type Request = authorize.Request

// KindHost is the kind of a question about a host.
const KindHost = authorize.KindHost

// AskTerminal asks on a terminal.
var AskTerminal = authorize.AskTerminal
