package sandboxinit

import (
	"time"

	"bulkhead/internal/sandboxinit/wire"
)

// Activity tells when the user's code last ran, by this process's clock.
func (c *Client) Activity() (wire.Activity, error) {
	var activity wire.Activity
	asked := time.Now()
	err := c.ask(wire.Observe, nil, &activity)
	answered := time.Now()
	if activity.Now.Before(asked) || activity.Now.After(answered) {
		// The clocks differ, so this takes the latest time that the answer can mean.
		activity.QuietSince = answered.Add(activity.QuietSince.Sub(activity.Now))
	}
	return activity, err
}

// Pause stops every process in the sandbox, until Resume.
func (c *Client) Pause() error { return c.ask(wire.Pause, nil, nil) }

// Resume lets the processes go on. It reports whether all of them stayed stopped, which a timer's SIGCONT can prevent.
func (c *Client) Resume() (undisturbed bool, err error) {
	err = c.ask(wire.Resume, nil, &undisturbed)
	return undisturbed, err
}

// Bequeath tells the init what to write if the server dies.
func (c *Client) Bequeath(will wire.Will) error { return c.ask(wire.Bequeath, will, nil) }
