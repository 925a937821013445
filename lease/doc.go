// Package lease takes leases on batches of keys in Redis. A lease is a lock
// that runs out unless its holder keeps renewing it.
//
// A lease cannot stop a write that is already on its way. If the holder is
// paused past the TTL, or is cut off just when Redis loses its data, or a key is
// deleted, or the server's clock jumps, a second holder can enter while the first
// still believes that it is alone. Only the store that is written to can close
// that gap, by checking [Lease.Fence]. Apart from such faults, two leases whose
// [Lease.Err] is nil never have the same key, unless both allow it with [Shared]
// or [WithPermits]. That holds when Redis restarts, fails over, is flushed or
// evicts: see [WithRestartGrace].
//
// Start with [New] and [Client.Do]. Do takes every key or none, waits its turn,
// renews the keys while the work runs, ends the work's context if the lease is
// lost, and then releases only what is still its own. By default it waits until
// its context ends: see [WithWait] and [NoWait].
//
// A lease has 1 to 1,000,000 keys. A key is any string of 1 to 1,024 bytes that
// does not begin with "~leasehold:". Together, each with its prefix, a lease's
// keys may have 128 MiB.
//
// It needs Redis 6.2 or later, on one server, under Sentinel or as a cluster.
// Package leasetest gives your tests a Client that needs no Redis.
package lease
