// Package leasehold holds the black-box tests of the library's promises. The
// library itself is in the packages lease, retry and watchdog.
package leasehold
