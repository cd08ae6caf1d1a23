package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"

	"github.com/stintjobs/stint/tools/bench/work"
)

// args carries the tenant, since River has none of its own.
type args struct {
	work.Args
	Tenant string `json:"tenant,omitempty"`
	kind   string
}

func (a args) Kind() string { return a.kind }

func insertOpts(l *work.Load, n int) *river.InsertOpts {
	// River takes no id from the caller. Uniqueness by arguments drops a repeat as an id would.
	opts := &river.InsertOpts{MaxAttempts: l.Attempts(), UniqueOpts: river.UniqueOpts{ByArgs: l.IDs}}
	if l.Priorities > 0 {
		const levels = 4 // of which 1 runs first
		opts.Priority = 1 + (l.Priorities-1-l.Priority(n))*levels/max(l.Priorities, levels)
	}
	if l.DelayMS > 0 {
		opts.ScheduledAt = time.Now().Add(l.Delay(n))
	}
	return opts
}

type worker struct {
	river.WorkerDefaults[args]
	load     work.Load
	tally    work.Tally
	runsLeft atomic.Int64
	// allRan is closed by the last run that the load calls for.
	allRan chan struct{}
}

func newWorker(load work.Load, tally work.Tally) *worker {
	w := &worker{load: load, tally: tally, allRan: make(chan struct{})}
	for n := range load.Jobs {
		w.runsLeft.Add(int64(load.Runs(n)))
	}
	return w
}

func (w *worker) Work(ctx context.Context, j *river.Job[args]) error {
	n := j.Args.N
	w.tally[n]++
	if w.runsLeft.Add(-1) == 0 {
		defer close(w.allRan)
	}
	if w.load.Handler == work.OwnResult {
		return river.RecordOutput(ctx, work.Receipt{Order: n})
	}
	return w.load.Failure(n, int(w.tally[n]))
}

func (*worker) NextRetry(*river.Job[args]) time.Time { return time.Now().Add(time.Millisecond) }
