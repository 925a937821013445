package main

import "syscall"

func awayFromTerminal() *syscall.SysProcAttr { return nil }
