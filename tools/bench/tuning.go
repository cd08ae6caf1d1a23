package main

import (
	"context"
	"log"
	"math"

	"github.com/stintjobs/stint/tools/bench/work"
)

// workerSettings is what each contender tries for running jobs. A BullMQ worker fills its slots
// one round trip at a time, so several small workers can beat a large one.
var workerSettings = map[program][]work.Settings{
	stint: {{Concurrency: 20}, {Concurrency: 100}, {Concurrency: 500}},
	bullMQ: {
		{Concurrency: 100, RemoveOnComplete: true},
		{Concurrency: 500, RemoveOnComplete: true, AutoPipelining: true},
		{Workers: 8, Concurrency: 100, RemoveOnComplete: true},
		{Workers: 8, Concurrency: 100, AutoPipelining: true},
	},
	river: {
		{Concurrency: 500, CooldownMS: 1},
		{Concurrency: 2000, CooldownMS: 2},
		{Concurrency: 2000, CooldownMS: 20},
		{Concurrency: 10_000, CooldownMS: 5},
	},
}

// fastest tries each of an entrant's candidates on a third of its load.
func (l *lab) fastest(ctx context.Context, steps func(*trial) usage, e entrant) (work.Settings, error) {
	best, shortest := e.candidates[0], math.Inf(1)
	if len(e.candidates) == 1 {
		return best, nil
	}
	e.load.Jobs = (e.load.Jobs + 2) / 3
	for _, settings := range e.candidates {
		sample := lane{contender: e.contender}
		if err := l.runOnce(ctx, steps, settings, e.load, &sample); err != nil {
			return best, err
		}
		u := sample.runs[0]
		log.Printf("  %s (%s): %s jobs/s", contenderNames[e.contender], describe(settings), number(jobsPerSecond.of(u)))
		if u.seconds < shortest {
			best, shortest = settings, u.seconds
		}
	}
	return best, nil
}

// workers enters a contender with all the settings that it may try for running jobs.
func (l *lab) workers(contender program, load work.Load) entrant {
	if contender == stint && l.concurrency > 0 {
		return entrant{stint, load, []work.Settings{{Concurrency: l.concurrency}}}
	}
	return entrant{contender, load, workerSettings[contender]}
}

// tuned enters each contender with the settings on which it drains like jobs fastest.
// The search is made once, because one for each input would take longer than the measurements.
func (l *lab) tuned(ctx context.Context, load work.Load, contenders ...program) (all []entrant, err error) {
	for _, contender := range contenders {
		if l.leavesOut(contender) {
			continue
		}
		best, known := l.best[contender]
		if !known {
			if best, err = l.fastest(ctx, fillAndDrain, l.workers(contender, work.Load{Jobs: l.scaled(likeJobs.Jobs)})); err != nil {
				return nil, err
			}
			l.best[contender] = best
		}
		all = append(all, entrant{contender, load, []work.Settings{best}})
	}
	return all, nil
}
