package idempotency_test

import (
	"testing"
	"time"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/internal/crash"
)

func TestHolderThawedBeforeItsEffectLeavesTheFailedJobListed(t *testing.T) {
	f := setup(t)
	held, holder := true, newJob("job-1")
	holder.held = func() bool { return held }
	frozenAfterMark := crash.With(f.in(holder), func(step crash.Step) bool {
		if step == crash.AfterMark {
			held = false
			f.skipAhead(time.Minute)
			f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), reminder("1"), f.send))
		}
		return false
	})
	f.wantErr(idempotency.ErrLockLost, free)(f.atMostOnce(frozenAfterMark, reminder("1"), f.send))
	// The job has failed and nothing was sent, so only the list can bring it back.
	f.wantState("1", idempotency.StateInDoubt)
}
