// Package faultsuite tests the promises of package lease under faults, on Unix.
//
// Worker processes take random overlapping batches, write to a store that
// checks fences, and keep journals. Some leases are shared, free keys early, are
// handed off or nest. Meanwhile a seeded schedule breaks the workers, their
// networks and the servers. Then a checker reads the history. It excuses a breach
// only by one of the documented limits, and counts those by name.
//
// A seed fixes the order and the length of the faults, and each caller's
// calls, but for the keys on which crowds meet. How they interleave is up to the
// machine, so a rare failure may take several runs to repeat. A run that fails
// keeps its journals.
//
//	go test ./test/faultsuite                # the checker, and a few seconds of faults
//	go test ./test/faultsuite -v -faults     # also broken clients, and every fault on every topology
//	go test ./test/faultsuite -v -run Long -timeout 0 -faults.for 9m -faults.seed 1
package faultsuite
