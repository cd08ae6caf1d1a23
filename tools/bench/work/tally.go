package work

import (
	"fmt"
	"os"
	"syscall"
)

// Tally counts how often each job ran, in a byte each, with one more for a fan-out's final step.
// It is a mapped file, so it outlives a killed contender and the harness checks it for itself.
type Tally []byte

// OpenTally maps the file at path, making it if need be.
func OpenTally(path string, jobs int) (Tally, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// The file only grows, since another process may have mapped more of it.
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if info.Size() <= int64(jobs) {
		if err := file.Truncate(int64(jobs + 1)); err != nil {
			return nil, err
		}
	}
	return syscall.Mmap(int(file.Fd()), 0, jobs+1, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
}

// Close unmaps the file.
func (t Tally) Close() error { return syscall.Munmap(t) }

// Jobs is the counts of the jobs.
func (t Tally) Jobs() []byte { return t[:len(t)-1] }

// Final is the count of the final step.
func (t Tally) Final() *byte { return &t[len(t)-1] }

// Check returns an error unless right accepts the count of every job.
func (t Tally) Check(right func(n, runs int) bool) error {
	wrong, last := 0, 0
	for n, runs := range t.Jobs() {
		if !right(n, int(runs)) {
			wrong, last = wrong+1, n
		}
	}
	if wrong > 0 {
		return fmt.Errorf("%d of %d jobs ran a wrong number of times: job %d ran %d times", wrong, len(t.Jobs()), last, t[last])
	}
	return nil
}
