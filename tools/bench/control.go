package main

import (
	"context"
	"fmt"

	"github.com/stintjobs/stint/tools/bench/work"
)

// control times each bulk action on a queue of a million jobs.
func control(ctx context.Context, l *lab) error {
	jobs := l.scaled(million)
	fill := func(t *trial) { t.fill() }
	for _, c := range []struct {
		title   string
		handler work.Handler
		prepare func(*trial)
		op      work.Op
		// What the action must say that it did, and how many unfinished jobs it must leave.
		count, left int
	}{
		{"Retry %s failed jobs", work.Fail, func(t *trial) { fillAndDrain(t) }, work.RetryAll, jobs, jobs},
		{"Cancel %s waiting jobs", "", fill, work.CancelAll, jobs, 0},
		{"Delete %s waiting jobs", "", fill, work.DeleteAll, jobs, 0},
		{"Empty a queue of %s", "", fill, work.Empty, jobs, 0},
		{"Remove a queue of %s", "", fill, work.Remove, 0, 0},
		{"Cancel a parent of %s", work.Unhandled, makeChildren, work.CancelParent, 0, 0},
	} {
		title := fmt.Sprintf(c.title, number(jobs))
		var u usage
		if err := l.try(ctx, stint, work.Settings{}, work.Load{Jobs: jobs, Handler: c.handler}, func(t *trial) {
			c.prepare(t)
			u = t.do(c.op)
			t.expect("jobs acted on", u.count, c.count)
			t.expectUnfinished(c.left)
		}); err != nil {
			return fmt.Errorf("%s: %w", title, err)
		}
		l.profile(title, figures([]usage{u}, seconds, redisPerJob, commandsPerJob, slowestScript), scriptBound)
	}
	return nil
}

func makeChildren(t *trial) {
	t.start()
	t.do(work.EnqueueParent)
	t.do(work.Invoke)
	t.expectUnfinished(t.Jobs + 1)
}
