// Package lease takes leases on batches of keys in Redis.
//
// A lease cannot stop a write that is already on its way. If the holder is
// paused past the TTL, Redis loses or evicts a key, or a clock jumps, a second
// holder can enter while the first still believes that it is alone. Only the
// store that is written to can close that gap, by checking [Lease.Fence].
// Short of those faults, two leases whose [Lease.Err] is nil never share a key.
//
// Start with [Client.Do]. It takes every key or none, waits its turn under a
// [retry.Policy], renews the keys while the work runs, ends the work's context
// if the lease is lost, and then releases only what is still its own.
//
// A lease has 1 to 1,000,000 keys, each 1 to 1,024 bytes of anything. Keys that
// begin with "~leasehold:" are reserved.
package lease
