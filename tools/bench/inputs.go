package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/stintjobs/stint/tools/bench/work"
)

const million = 1_000_000

// An input is a load that is enqueued and then drained. Its jobs are counted before scaling.
type input struct {
	name, title string
	work.Load
	// batch is 1,000 unless it is set.
	batch, invocations int
	// parked jobs are in the queue throughout, and not yet due.
	parked int
}

// The loads that the first targets are about.
var (
	likeJobs    = input{name: "drain", title: "Like jobs", Load: work.Load{Jobs: 100_000}}
	twelveKinds = input{name: "kinds", title: "12 kinds, interleaved", Load: work.Load{Jobs: 50_000, Kinds: 12}}
	mix         = input{name: "mix", title: "The mix", Load: work.Load{
		Jobs: 50_000, Kinds: 12, Tenants: 2000, Priorities: 3, Shuffled: true, IDs: true, Handler: work.SomeFailOnce,
	}}
)

// otherInputs each differ from like jobs in one way, or a few. The peers need minutes for a million jobs,
// so the largest have a quarter of that here, and [millions] runs stint alone on the full size.
var otherInputs = []input{
	{name: "small", title: "Small backlog", Load: work.Load{Jobs: 1000}},
	{name: "large", title: "Large backlog", Load: work.Load{Jobs: million / 4}},
	{name: "parallel", title: "16 invocations at once", Load: work.Load{Jobs: 50_000}, invocations: 16},
	{name: "limits", title: "Limits on, with room to spare", Load: work.Load{Jobs: 50_000, Limits: true}},
	{name: "trickled", title: "Enqueued one at a time", Load: work.Load{Jobs: 20_000}, batch: 1},
	{name: "beside", title: "Beside delayed jobs", Load: work.Load{Jobs: 50_000}, parked: million / 4},
	{name: "priorities", title: "10 priorities, interleaved", Load: work.Load{Jobs: 50_000, Priorities: 10}},
	{name: "tenants", title: "A tenant for each job", Load: work.Load{Jobs: 100_000, Tenants: 100_000}},
	{name: "delays", title: "Scattered delays, all due", Load: work.Load{Jobs: 50_000, DelayMS: 500}},
	{name: "retries", title: "90% fail three times", Load: work.Load{Jobs: 15_000, Handler: work.MostlyFail}},
	{name: "combined", title: "10 priorities, 997 tenants and limits", Load: work.Load{Jobs: 50_000, Priorities: 10, Tenants: 997, Limits: true}},
	{name: "kinds200", title: "200 kinds, interleaved", Load: work.Load{Jobs: 50_000, Kinds: 200}},
	{name: "results", title: "Distinct results", Load: work.Load{Jobs: 50_000, Handler: work.OwnResult}},
	{name: "errors", title: "Distinct errors", Load: work.Load{Jobs: 30_000, Handler: work.OwnError}},
}

// scenario compares the rates at which the contenders drain the input.
func (in input) scenario(g goal) scenario {
	return scenario{in.name, in.title, func(ctx context.Context, l *lab) error {
		_, err := l.compareDrains(ctx, in, g)
		return err
	}}
}

func otherScenarios() (all []scenario) {
	for _, in := range otherInputs {
		all = append(all, in.scenario(times(3)).withPeersOnce())
	}
	return all
}

func drainMix(ctx context.Context, l *lab) error {
	lanes, err := l.compareDrains(ctx, mix, times(4))
	if err != nil {
		return err
	}
	var onRedis []lane
	for _, lane := range lanes {
		if lane.contender != river {
			lane.runs = lane.withEnqueues()
			onRedis = append(onRedis, lane)
		}
	}
	third := times(3)
	third.text = "a third of BullMQ's"
	l.compare("The mix, Redis CPU", redisPerJob, third, "The same runs, enqueue included.", onRedis...)
	return nil
}

// compareDrains runs each contender on the settings that were best for like jobs, and also profiles stint.
func (l *lab) compareDrains(ctx context.Context, in input, g goal) ([]lane, error) {
	in = l.sized(in)
	all, err := l.tuned(ctx, in.Load, stint, bullMQ, river)
	if err != nil {
		return nil, err
	}
	for _, e := range all {
		if in.invocations > 0 && e.contender != river {
			e.candidates[0].Workers = in.invocations
		}
	}
	lanes, err := l.race(ctx, in.run, all...)
	if err != nil {
		return nil, err
	}
	l.compare(in.title, jobsPerSecond, g, in.note(), lanes...)
	l.profileDrain(in, lanes[0])
	return lanes, nil
}

// sized scales the input, and has the lab run it only once if it has a million jobs.
func (l *lab) sized(in input) input {
	if in.Jobs+in.parked >= million {
		l.runs = 1
	}
	in.Jobs, in.parked = l.scaled(in.Jobs), l.scaled(in.parked)
	return in
}

// run returns what the drain cost. The trial keeps what the enqueue did.
func (in input) run(t *trial) usage {
	if in.parked > 0 {
		load := t.Load
		t.Jobs, t.DelayMS = in.parked, int(time.Hour.Milliseconds())
		t.fill()
		t.Load = load
	}
	if t.Batch = in.batch; in.batch == 0 {
		t.fill()
	} else {
		t.enqueue()
	}
	t.sleep(2 * time.Duration(in.DelayMS) * time.Millisecond)
	return t.drainLeaving(in.parked)
}

// note says what the peers do in place of a feature that they lack.
func (in input) note() string {
	parts := []string{jobsNote(in.Load)}
	add := func(applies bool, format string, values ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, values...))
		}
	}
	add(in.parked > 0, "%s more are not due for an hour.", number(in.parked))
	add(in.Shuffled, "Each draws one of %d kinds, %s tenants and %d priorities, independently.", in.Kinds, number(in.Tenants), in.Priorities)
	add(in.Tenants > 0, "The peers have no tenants, and carry the tenant in the job's data.")
	add(in.Priorities > 4, "River has four priorities, which these are folded into.")
	add(in.IDs, "The caller gives each an id; River takes none, so its jobs are unique by their arguments.")
	add(in.Handler == work.SomeFailOnce, "One in twenty fails once.")
	add(in.Attempts() > 1, "BullMQ retries at once, and the others after 1 ms.")
	add(in.Handler == work.OwnResult, "River stores the result with RecordOutput; with removeOnComplete, BullMQ keeps it only in its events.")
	add(in.Limits, "stint limits the queue, each kind and each tenant; BullMQ has a global concurrency and a rate limiter; River has only its number of workers.")
	add(in.invocations > 0, "BullMQ runs as many workers, and River one client.")
	add(in.DelayMS > 0, "River's time includes waiting for its scheduler.")
	return strings.Join(parts, " ")
}
