package rules_test

import (
	"testing"
	"time"

	"github.com/stintjobs/stint/operators/rules"
	"github.com/stintjobs/stint/runner/queue"
)

func TestTickOf(t *testing.T) {
	t.Parallel()
	now := time.Now()
	recent, old := now.Add(-time.Minute), now.Add(-time.Hour)
	for name, c := range map[string]struct {
		invocation, tick time.Time
		atWork           int
		want             rules.Tick
	}{
		"nothing yet":            {want: rules.NeverRun},
		"wakes alone":            {invocation: now, want: rules.OnlyWoken},
		"ticks and wakes":        {now, recent, 0, rules.Ticking},
		"silence":                {old, old, 0, rules.Stopped},
		"one long tick":          {old, old, 1, rules.Ticking},
		"wakes go on":            {now, old, 0, rules.Stopped},
		"a woken one is at work": {now, old, 1, rules.Stopped},
	} {
		if got := rules.TickOf(queue.Stats{Now: now, LastInvocation: c.invocation, LastTick: c.tick, Invocations: c.atWork}); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
