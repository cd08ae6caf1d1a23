package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintjobs/stint/tools/bench/work"
)

// share counts the time of completed jobs alone, so idle slots and jobs that were cut off are both waste.
func share(ctx context.Context, l *lab) error {
	const budget, concurrency, inARow = 10 * time.Second, 20, 10
	invocations := l.scaled(200)
	queues := (invocations + inARow - 1) / inARow
	lengths := []int{10, 50, 100, 250, 500, 2000}
	load := work.Load{Jobs: 24_000, SleepMS: lengths, Kinds: len(lengths), BudgetMS: int(budget.Milliseconds())}

	var mu sync.Mutex
	var shares, durations []float64
	group, ctx := errgroup.WithContext(ctx)
	for queue := range queues {
		group.Go(func() error {
			return l.try(ctx, stint, work.Settings{}, load, func(t *trial) {
				t.sleep(time.Duration(queue) * budget / 40) // so that the queues neither fill nor end together
				t.fill()
				var completed int
				var before time.Duration
				for i := queue; i < invocations; i += queues {
					u := t.do(work.Invoke)
					ran, worked := 0, time.Duration(0)
					t.ok(t.tally.Check(func(n, runs int) bool {
						ran, worked = ran+runs, worked+time.Duration(runs)*load.Sleep(n)
						return runs <= 1
					}))
					completed += u.count
					t.expect("jobs that ran to their end", ran, completed)

					mu.Lock()
					shares = append(shares, 100*float64(worked-before)/float64(concurrency*budget))
					durations = append(durations, u.seconds)
					mu.Unlock()
					before = worked
				}
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}

	note := fmt.Sprintf("%d invocations, up to %d in a row on each queue, with kinds that take %v ms. The share is the time of completed jobs over that of all %d slots for 10 s.",
		invocations, inARow, lengths, concurrency)
	add := func(title, unit string, g goal, values ...float64) {
		s := summarize(contenderNames[stint], values...)
		s.Settings = describe(work.Settings{})
		l.judge(comparison{Title: title, Unit: unit, Contenders: []series{s}, Note: note}, false, g)
	}
	add("Share of a 10 s invocation spent on jobs", "%", atLeast(92.7), shares...)
	add("Longest of those invocations", seconds.unit, atMost(budget.Seconds()), slices.Max(durations))
	return nil
}

func recovery(ctx context.Context, l *lab) error {
	lanes := []lane{{contender: stint}, {contender: bullMQ}}
	lanes = slices.DeleteFunc(lanes, func(c lane) bool { return l.leavesOut(c.contender) })
	group, ctx := errgroup.WithContext(ctx)
	for i, c := range lanes {
		group.Go(func() error {
			return l.try(ctx, c.contender, work.Settings{}, work.Load{Jobs: 1, Handler: work.Hang}, func(t *trial) {
				drainUntilRun := func(nth byte) {
					t.send(work.Drain)
					for t.err == nil && t.tally[0] < nth {
						t.sleep(5 * time.Millisecond)
					}
				}
				t.enqueue()
				drainUntilRun(1)
				t.sleep(500 * time.Millisecond)
				t.kill()
				killed := time.Now()

				t.Handler = ""
				t.start()
				drainUntilRun(2)
				lanes[i].settings, lanes[i].runs = describe(t.Settings), []usage{{seconds: time.Since(killed).Seconds()}}
				t.receive()
				t.expectUnfinished(0)
				t.expectRuns(2)
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	const note = "Killed half a second into the job, with a new worker, or one invocation after another, from then on. River's default of an hour is not waited for."
	l.compare("A killed job runs again", seconds, atMost(15), note, lanes...)
	return nil
}
