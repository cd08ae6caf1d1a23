package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local/proxy"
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

func jobsNote(load work.Load) string { return number(load.Jobs) + " jobs of 100 bytes." }

func fillAndDrain(t *trial) usage {
	t.fill()
	return t.drain()
}

func drainLoopback(ctx context.Context, l *lab) error {
	load := work.Load{Jobs: l.scaled(100_000)}
	lanes, err := l.race(ctx, fillAndDrain, entrants(load, workerSettings)...)
	if err == nil {
		l.compare("Drain no-op jobs, loopback", jobsPerSecond, times(5), jobsNote(load), lanes...)
	}
	return err
}

func drainFarAway(ctx context.Context, l *lab) error {
	farRedis, err := proxy.Start(l.redis.URL)
	if err != nil {
		return err
	}
	defer farRedis.Stop()
	farPostgres, err := proxy.Start(l.postgres.URL)
	if err != nil {
		return err
	}
	defer farPostgres.Stop()
	farRedis.SetDelay(time.Millisecond)
	farPostgres.SetDelay(time.Millisecond)
	roundTrip, err := pingMS(ctx, farRedis.Addr)
	if err != nil {
		return err
	}

	load := work.Load{Jobs: l.scaled(100_000)}
	lanes, err := l.race(ctx, func(t *trial) usage {
		t.fill()
		t.Redis, t.Database = farRedis.URL, withPool(farPostgres.URL)
		return t.drain()
	}, entrants(load, workerSettings)...)
	if err == nil {
		note := fmt.Sprintf("%s A proxy adds 1 ms each way; the median round trip through it was %.2f ms.", jobsNote(load), roundTrip)
		l.compare("Drain no-op jobs, 2 ms round trip", jobsPerSecond, times(4), note, lanes...)
	}
	return err
}

func pingMS(ctx context.Context, addr string) (float64, error) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close()
	pings := make([]float64, 101)
	for i := range pings {
		start := time.Now()
		if err := client.Ping(ctx).Err(); err != nil {
			return 0, err
		}
		pings[i] = time.Since(start).Seconds() * 1e3
	}
	return summarize("", pings...).Median, nil
}

func enqueueBulk(ctx context.Context, l *lab) error {
	sizes := []work.Settings{{Batch: 1000}, {Batch: 10_000}, {Batch: 250, Callers: 4}, {Batch: 1000, Callers: 4}}
	load := work.Load{Jobs: l.scaled(100_000)}
	lanes, err := l.race(ctx, (*trial).enqueue, entrants(load, map[program][]work.Settings{stint: sizes, bullMQ: sizes, river: sizes})...)
	if err == nil {
		l.compare("Bulk enqueue", jobsPerSecond, times(3), jobsNote(load)+" BullMQ uses addBulk, and River InsertManyFast.", lanes...)
	}
	return err
}

func enqueueSingly(ctx context.Context, l *lab) error {
	for _, c := range []struct {
		title         string
		callers, jobs int
		goal          goal
	}{
		{"Single enqueues, one caller", 1, 10_000, times(1)},
		{"Single enqueues, 50 callers", 50, 30_000, times(2)},
	} {
		plain, load := work.Settings{Callers: c.callers}, work.Load{Jobs: l.scaled(c.jobs)}
		lanes, err := l.race(ctx, (*trial).enqueue, entrants(load, map[program][]work.Settings{
			stint: {plain}, bullMQ: {plain, {Callers: c.callers, AutoPipelining: true}}, river: {plain},
		})...)
		if err != nil {
			return err
		}
		l.compare(c.title, jobsPerSecond, c.goal, jobsNote(load), lanes...)
	}
	return nil
}
