package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"strings"

	"github.com/stintjobs/stint/tools/bench/work"
)

// An entrant is a contender with its load, and the settings among which it may choose.
type entrant struct {
	contender  program
	load       work.Load
	candidates []work.Settings
}

// A lane is an entrant's runs on the settings that it chose.
type lane struct {
	contender program
	settings  string
	runs      []usage
}

var contenderNames = map[program]string{stint: "stint", bullMQ: "BullMQ", river: "River"}

// race finds each entrant's fastest settings on a third of its load, and then runs the entrants
// in turn, so that a slow spell of the machine falls on them all.
func (l *lab) race(ctx context.Context, steps func(*trial) usage, entrants ...entrant) ([]lane, error) {
	run := func(e entrant, settings work.Settings, load work.Load) (u usage, err error) {
		if err = l.try(ctx, e.contender, settings, load, func(t *trial) { u = steps(t) }); err != nil {
			err = fmt.Errorf("%s (%s): %w", contenderNames[e.contender], describe(settings), err)
		}
		return u, err
	}

	best, lanes := make([]work.Settings, len(entrants)), make([]lane, len(entrants))
	for i, e := range entrants {
		best[i] = e.candidates[0]
		lanes[i] = lane{contender: e.contender, settings: describe(best[i])}
		if len(e.candidates) == 1 {
			continue
		}
		sample, fastest := e.load, math.Inf(1)
		sample.Jobs = (sample.Jobs + 2) / 3
		for _, settings := range e.candidates {
			u, err := run(e, settings, sample)
			if err != nil {
				return nil, err
			}
			log.Printf("  %s (%s): %s jobs/s", contenderNames[e.contender], describe(settings), number(jobsPerSecond.of(u)))
			if u.seconds < fastest {
				best[i], fastest = settings, u.seconds
			}
		}
		lanes[i].settings = fmt.Sprintf("%s; best of %d", describe(best[i]), len(e.candidates))
	}
	for range l.runs {
		for i, e := range entrants {
			u, err := run(e, best[i], e.load)
			if err != nil {
				return nil, err
			}
			lanes[i].runs = append(lanes[i].runs, u)
		}
	}
	return lanes, nil
}

// entrants gives the same load to each contender that has candidates.
func entrants(load work.Load, candidates map[program][]work.Settings) (all []entrant) {
	for _, contender := range []program{stint, bullMQ, river} {
		if candidates[contender] != nil {
			all = append(all, entrant{contender, load, candidates[contender]})
		}
	}
	return all
}

func describe(s work.Settings) string {
	var parts []string
	add := func(set bool, format string, values ...any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, values...))
		}
	}
	add(s.Workers > 1, "%d workers", s.Workers)
	add(s.Concurrency > 0, "concurrency %d", s.Concurrency)
	add(s.CooldownMS > 0, "fetch cooldown %d ms", s.CooldownMS)
	add(s.Callers > 1, "%d callers", s.Callers)
	add(s.Batch > 1, "batches of %d", s.Batch)
	add(s.AutoPipelining, "auto-pipelining")
	add(s.RemoveOnComplete, "removeOnComplete")
	add(parts == nil, "defaults")
	return strings.Join(parts, ", ")
}

// fill enqueues the load in bulk, whatever the settings under trial.
func (t *trial) fill() usage {
	batch := t.Batch
	defer func() { t.Batch = batch }()
	t.Batch = 1000
	return t.enqueue()
}
