// Package agents drives the real agent clients with a scripted model. The tests run in a network namespace that has only
// loopback, and each client gets a cleared environment, a scratch home and dummy logins.
package agents
