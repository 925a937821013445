//go:build !unix

package leasehold_test

// The tests that kill and pause a holder need signals.
func runAsChildIfAsked() {}
