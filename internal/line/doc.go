// Package line decides what a caller does while it waits for keys. It has no
// I/O, clock, lock or goroutine: a [Room] is told the time and what has
// happened, and says what to send and when to look again.
//
// The lines decide only who goes first. If any of this goes wrong, a caller is
// served late or out of turn, and the keys still have one holder.
//
// A waiter joins a line, and checks in, with a [Take] if a release can hand it its
// keys, and otherwise with a [CheckIn]. After that one heartbeat keeps all of the
// Room's waiters in a slot alive, so a long line costs no more than a short one.
//
// A notice can be lost, so no waiter depends on one. The heartbeat's reply names
// those who have had one, and those whose places have gone. They check in, which
// finds the keys free, or already under their token. If a heartbeat fails, each
// waiter checks in for itself, at least every 700 ms.
package line
