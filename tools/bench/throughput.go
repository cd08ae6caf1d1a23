package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/tools/bench/work"
)

func jobsNote(load work.Load) string { return number(load.Jobs) + " jobs of 100 bytes." }

func fillAndDrain(t *trial) usage {
	t.fill()
	return t.drain()
}

// drainFarAway makes its own search for settings, since distance changes which are best for the peers.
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
	}, l.workers(stint, load), l.workers(bullMQ, load), l.workers(river, load))
	if err == nil {
		note := fmt.Sprintf("%s A proxy adds 1 ms each way; the median round trip through it was %.2f ms.", jobsNote(load), roundTrip)
		l.compare("Like jobs, 2 ms round trip", jobsPerSecond, times(5), note, lanes...)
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
		l.compare("Bulk enqueue", jobsPerSecond, times(5), jobsNote(load)+" BullMQ uses addBulk, and River InsertManyFast.", lanes...)
	}
	return err
}

func enqueueSingly(ctx context.Context, l *lab) error {
	for _, c := range []struct {
		title         string
		callers, jobs int
		goal          goal
	}{
		{"Single enqueues, one caller", 1, 10_000, times(1.3)},
		{"Single enqueues, 50 callers", 50, 30_000, times(3)},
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
