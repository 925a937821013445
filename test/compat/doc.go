// Package compat tests this code against the last release, on Unix: the API,
// the least ACL, and clients of both working side by side.
//
//	go test ./test/compat                  # needs git and redis-server
//	go test ./test/compat -apidiff PATH    # also the API; .ci/run names the version
//
// The release comes from the repository's history, and release_test.go names
// its commit. Without that commit the tests are skipped, or fail if CI=true.
package compat
