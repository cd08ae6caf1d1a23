package main

import (
	"context"
	"fmt"

	"github.com/stintjobs/stint/tools/bench/work"
)

func largeArgs(ctx context.Context, l *lab) error {
	return l.survey(ctx,
		input{title: "Arguments of 10 KB", Load: work.Load{Jobs: 20_000, ArgBytes: 10_000}},
		input{title: "Arguments of 1 MiB", Load: work.Load{Jobs: 300, ArgBytes: 1 << 20}, batch: 20},
	)
}

func millions(ctx context.Context, l *lab) error {
	return l.survey(ctx,
		input{title: "Large backlog", Load: work.Load{Jobs: million}},
		input{title: "Beside " + number(l.scaled(million)) + " delayed", Load: work.Load{Jobs: 100_000}, parked: million},
		input{title: "Scattered delays, all due", Load: work.Load{Jobs: million, DelayMS: 500}},
	)
}

// survey profiles stint on its default settings, with inputs that have no target against the peers.
func (l *lab) survey(ctx context.Context, inputs ...input) error {
	for _, in := range inputs {
		in = l.sized(in)
		lanes, err := l.race(ctx, in.run, entrant{stint, in.Load, []work.Settings{{}}})
		if err != nil {
			return fmt.Errorf("%s: %w", in.title, err)
		}
		l.profileDrain(in, lanes[0])
	}
	return nil
}

// profileDrain reports where stint's time went. Redis's figures cover the enqueue and the run;
// the memory is that of the process that runs jobs.
func (l *lab) profileDrain(in input, own lane) {
	phase := func(name string, m metric, runs []usage) series {
		m.unit = name + " " + m.unit
		return m.over(runs)
	}
	both := own.withEnqueues()
	l.profile(fmt.Sprintf("%s (%s jobs)", in.title, number(in.Jobs)), []series{
		phase("enqueue", microsPerJob, own.enqueues), phase("run", microsPerJob, own.runs),
		redisPerJob.over(both), commandsPerJob.over(both),
		phase("enqueue", slowestScript, own.enqueues), phase("run", slowestScript, own.runs), peakMemory.over(own.runs),
	}, scriptBound, functionBound)
}
