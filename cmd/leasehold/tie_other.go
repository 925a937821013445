//go:build unix && !linux

package main

import "syscall"

// Only Linux can have a process killed when its parent dies.

func tieCommand(*syscall.SysProcAttr) {}

func tieGroup(int) {}
