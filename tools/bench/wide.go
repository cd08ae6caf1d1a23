package main

import (
	"context"
	"fmt"
	"time"

	"github.com/stintjobs/stint/tools/bench/work"
)

const million = 1_000_000

// A shape is one input for stint on its default settings. Its jobs are counted before scaling.
type shape struct {
	title string
	work.Load
	// batch is 1,000 unless it is set.
	batch, invocations int
	// parked jobs are in the queue throughout, and not yet due.
	parked int
}

func wideArgs(ctx context.Context, l *lab) error {
	return l.survey(ctx,
		shape{title: "Arguments of 100 B", Load: work.Load{Jobs: 50_000}},
		shape{title: "Arguments of 10 KB", Load: work.Load{Jobs: 20_000, ArgBytes: 10_000}},
		shape{title: "Arguments of 1 MiB", Load: work.Load{Jobs: 300, ArgBytes: 1 << 20}, batch: 20},
	)
}

func wideBacklog(ctx context.Context, l *lab) error {
	return l.survey(ctx,
		shape{title: "Small backlog", Load: work.Load{Jobs: 1000}},
		shape{title: "Medium backlog", Load: work.Load{Jobs: 100_000}},
		shape{title: "Large backlog", Load: work.Load{Jobs: million}},
	)
}

func wideDelayed(ctx context.Context, l *lab) error {
	return l.survey(ctx,
		shape{title: "Delayed, then all due", Load: work.Load{Jobs: million, DelayMS: 500}},
		shape{title: "Beside " + number(l.scaled(million)) + " delayed", Load: work.Load{Jobs: 100_000}, parked: million},
	)
}

func wideFeatures(ctx context.Context, l *lab) error {
	const jobs = 50_000
	tenants := l.scaled(100_000)
	return l.survey(ctx,
		shape{title: "1 kind, 1 invocation", Load: work.Load{Jobs: jobs}},
		shape{title: "16 invocations at once", Load: work.Load{Jobs: jobs}, invocations: 16},
		shape{title: "200 kinds, interleaved", Load: work.Load{Jobs: jobs, Kinds: 200}},
		shape{title: "Enqueued one at a time", Load: work.Load{Jobs: 20_000}, batch: 1},
		shape{title: "90% fail three times", Load: work.Load{Jobs: 20_000, Handler: work.MostlyFail}},
		shape{title: "10 priorities", Load: work.Load{Jobs: jobs, Priorities: 10}},
		shape{title: number(tenants) + " tenants", Load: work.Load{Jobs: 100_000, Tenants: tenants}},
		shape{title: "Limits on", Load: work.Load{Jobs: jobs, Limits: true}},
		shape{title: "Priorities, 997 tenants and limits", Load: work.Load{Jobs: jobs, Priorities: 10, Tenants: 997, Limits: true}},
	)
}

// survey profiles each shape. Redis's figures cover the enqueue and the run; the memory is that of the process that runs jobs.
func (l *lab) survey(ctx context.Context, shapes ...shape) error {
	for _, s := range shapes {
		runs := l.runs
		if s.Jobs+s.parked >= million {
			runs = 1
		}
		s.Jobs, s.parked = l.scaled(s.Jobs), l.scaled(s.parked)
		title := fmt.Sprintf("%s (%s jobs)", s.title, number(s.Jobs))
		var enqueues, drains, both []usage
		for range runs {
			if err := l.try(ctx, stint, work.Settings{Workers: s.invocations}, s.Load, func(t *trial) {
				enqueue, drain := s.run(t)
				enqueues, drains, both = append(enqueues, enqueue), append(drains, drain), append(both, enqueue.plus(drain))
			}); err != nil {
				return fmt.Errorf("%s: %w", title, err)
			}
		}
		phase := func(name string, m metric, runs []usage) series {
			m.unit = name + " " + m.unit
			return m.over(runs)
		}
		l.profile(title, []series{
			phase("enqueue", microsPerJob, enqueues), phase("run", microsPerJob, drains),
			redisPerJob.over(both), commandsPerJob.over(both),
			phase("enqueue", slowestScript, enqueues), phase("run", slowestScript, drains), peakMemory.over(drains),
		}, scriptBound, functionBound)
	}
	return nil
}

func (s shape) run(t *trial) (enqueue, drain usage) {
	if s.parked > 0 {
		load := t.Load
		t.Jobs, t.DelayMS = s.parked, int(time.Hour.Milliseconds())
		t.fill()
		t.Load = load
	}
	if t.Batch = s.batch; s.batch == 0 {
		enqueue = t.fill()
	} else {
		enqueue = t.enqueue()
	}
	t.sleep(2 * time.Duration(s.DelayMS) * time.Millisecond)

	t.start()
	drain = t.do(work.Drain)
	t.expectUnfinished(s.parked)
	t.ok(t.tally.Check(func(n, runs int) bool {
		if s.Handler == work.MostlyFail && work.Fails(n) {
			return runs == work.Attempts
		}
		return runs == 1
	}))
	return enqueue, drain
}
