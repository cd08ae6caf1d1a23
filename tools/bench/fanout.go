package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/tools/bench/work"
)

func fanOut(ctx context.Context, l *lab) error {
	load := work.Load{Jobs: l.scaled(100_000)}
	all, err := l.tuned(ctx, load, stint, bullMQ)
	if err != nil {
		return err
	}
	lanes, err := l.race(ctx, func(t *trial) usage {
		t.start()
		u := t.do(work.FanOut)
		t.expectUnfinished(0)
		t.expectRuns(1)
		t.expect("runs of the final step", int(*t.tally.Final()), 1)
		return u
	}, all...)
	if err == nil {
		title := fmt.Sprintf("Fan-out of %s children", number(load.Jobs))
		l.compare(title, jobsPerSecond, times(12), "From making the parent to the end of its final step.", lanes...)
	}
	return err
}

// fanOutWithKills kills every second invocation, beginning with the first, at a random moment.
func fanOutWithKills(ctx context.Context, l *lab) error {
	// Nothing else resets Redis's peak of memory.
	if err := l.redis.Restart(ctx, local.Kill); err != nil {
		return err
	}
	const budget = 2 * time.Second
	load := work.Load{Jobs: l.scaled(1_000_000), BudgetMS: int(budget.Milliseconds())}
	var total usage
	var kills, repeated int
	err := l.try(ctx, stint, work.Settings{}, load, func(t *trial) {
		t.start()
		t.do(work.EnqueueParent)
		start, random := time.Now(), rand.New(rand.NewPCG(1, 1))
		for t.do(work.Unfinished).count > 0 {
			killed, err := l.metered(t.ctx, func() (usage, error) {
				t.send(work.Invoke)
				t.sleep(time.Duration((0.1 + 0.8*random.Float64()) * min(l.scale, 1) * float64(budget)))
				if t.err != nil {
					return usage{}, t.err
				}
				defer t.kill()
				return usage{peakMiB: peakMiB(t.cmd)}, nil
			})
			t.ok(err)
			kills++
			t.start()
			total = total.plus(killed).plus(t.do(work.Invoke))
		}
		total.seconds = time.Since(start).Seconds()

		// A job that a kill caught runs again.
		t.ok(t.tally.Check(func(_, runs int) bool {
			repeated += max(runs-1, 0)
			return runs >= 1 && runs <= 1+kills
		}))
		t.expect("the final step ran", min(int(*t.tally.Final()), 1), 1)
	})
	if err != nil {
		return err
	}
	info, err := l.counters(ctx)
	if err != nil {
		return err
	}
	l.profile(fmt.Sprintf("Fan-out of %s through 2 s invocations", number(load.Jobs)), append(
		figures([]usage{total}, seconds, peakMemory, slowestScript),
		summarize("Redis MiB at most", info.get("Memory", "used_memory_peak")/(1<<20)),
		summarize("kills", float64(kills)),
		summarize("jobs run again", float64(repeated)),
	), fanOutBound, scriptBound)
	return nil
}
