//go:build !linux

package proc

import "syscall"

// dieWithParent leaves the work to the folder's janitor: only Linux has a parent-death signal.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
