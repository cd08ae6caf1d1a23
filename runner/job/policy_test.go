package job_test

import (
	"errors"
	"io"
	"math"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner/job"
)

func TestBackoffStaysPositiveAndWithinItsCapAfterAnyNumberOfFailures(t *testing.T) {
	t.Parallel()
	for _, limit := range []time.Duration{time.Hour, job.MaxDelay} {
		for _, failures := range []int{35, 64, 310, 10_000, math.MaxInt} {
			if wait := job.Exponential(2*time.Second, limit).After(failures); wait < limit/4*3 || wait > limit {
				t.Errorf("after %d failures, with a cap of %s: %s", failures, limit, wait)
			}
		}
	}
}

func TestJitterSpreadsWaitsOverTheLastQuarter(t *testing.T) {
	t.Parallel()
	shortest, longest := time.Hour, time.Duration(0)
	for range 1000 {
		wait := job.Exponential(10*time.Second, time.Hour).After(3)
		shortest, longest = min(shortest, wait), max(longest, wait)
	}
	if shortest < 30*time.Second || shortest > 31*time.Second || longest < 39*time.Second || longest > 40*time.Second {
		t.Fatalf("waits run from %s to %s; want from 30s to 40s", shortest, longest)
	}
}

func TestAFixedBackoffNeverGrowsAndAZeroOneIsNotInherited(t *testing.T) {
	t.Parallel()
	if wait := job.Fixed(time.Minute).After(50); wait != time.Minute {
		t.Errorf("after 50 failures: %s", wait)
	}
	if job.Fixed(0) == (job.Backoff{}) {
		t.Error("Fixed(0) is the zero value, which inherits")
	}
}

func TestAVerdictKeepsItsCause(t *testing.T) {
	t.Parallel()
	for _, verdict := range []error{job.Permanent(io.EOF), job.RetryAfter(time.Second, io.EOF), job.HoldKind(time.Second, io.EOF)} {
		if !errors.Is(verdict, io.EOF) || verdict.Error() != io.EOF.Error() {
			t.Errorf("%#v hides its cause", verdict)
		}
	}
	if err := job.Permanent(nil); err != nil {
		t.Errorf("Permanent(nil) is %v", err)
	}
}
