//go:build !linux

package proc

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// dieWithParent leaves the work to the folder's janitor: only Linux has a parent-death signal.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}

// Children lists the ids of the processes that the server has started.
func (p *Process) Children() (pids []int) {
	out, _ := exec.Command("pgrep", "-P", strconv.Itoa(p.PID())).Output() // fails when there are none
	for field := range strings.FieldsSeq(string(out)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}
