package operate_test

import (
	"testing"
	"time"

	"github.com/stintjobs/stint/internal/operate"
	"github.com/stintjobs/stint/runner/queue"
)

func TestTickOf(t *testing.T) {
	t.Parallel()
	now := time.Now()
	recent, old := now.Add(-time.Minute), now.Add(-time.Hour)
	for name, c := range map[string]struct {
		invocation, tick time.Time
		atWork           int
		want             operate.Tick
	}{
		"nothing yet":            {want: operate.NeverRun},
		"wakes alone":            {invocation: now, want: operate.OnlyWoken},
		"ticks and wakes":        {now, recent, 0, operate.Ticking},
		"silence":                {old, old, 0, operate.Stopped},
		"one long tick":          {old, old, 1, operate.Ticking},
		"wakes go on":            {now, old, 0, operate.Stopped},
		"a woken one is at work": {now, old, 1, operate.Stopped},
	} {
		if got := operate.TickOf(queue.Stats{Now: now, LastInvocation: c.invocation, LastTick: c.tick, Invocations: c.atWork}); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
