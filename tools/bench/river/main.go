// Command river is River as a contender; see package work.
package main

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/stintjobs/stint/tools/bench/work"
)

type args work.Args

func (args) Kind() string { return "job" }

func main() { work.Serve(connect) }

func connect(ctx context.Context, s work.Setup, tally work.Tally) (work.Ops, error) {
	pool, err := pgxpool.New(ctx, s.Database)
	if err != nil {
		return nil, err
	}
	driver := riverpgxv5.New(pool)
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: logger})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	// With stale statistics the planner can make River's fetch many times slower.
	if _, err := pool.Exec(ctx, `ANALYZE river_job`); err != nil {
		return nil, err
	}

	var ran atomic.Int64
	var allRan sync.WaitGroup
	allRan.Add(1)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, j *river.Job[args]) error {
		tally[j.Args.N]++
		if ran.Add(1) == int64(s.Jobs) {
			allRan.Done()
		}
		return nil
	}))
	cooldown := time.Duration(s.CooldownMS) * time.Millisecond
	client, err := river.NewClient(driver, &river.Config{
		Logger: logger, Workers: workers, FetchCooldown: cooldown, FetchPollInterval: cooldown,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: max(s.Concurrency, 1)}},
	})
	if err != nil {
		return nil, err
	}

	return work.Ops{
		work.Enqueue: func(ctx context.Context) (int, error) {
			build := func(a work.Args) river.InsertManyParams { return river.InsertManyParams{Args: args(a)} }
			return 0, work.InBatches(s, build, func(batch []river.InsertManyParams) (err error) {
				if len(batch) == 1 {
					_, err = client.Insert(ctx, batch[0].Args, nil)
				} else {
					_, err = client.InsertManyFast(ctx, batch)
				}
				return err
			})
		},
		work.Drain: func(ctx context.Context) (int, error) {
			if err := client.Start(ctx); err != nil {
				return 0, err
			}
			allRan.Wait()
			return 0, client.Stop(ctx) // which stores the last completions without waiting for their timer
		},
		work.Unfinished: func(ctx context.Context) (n int, err error) {
			err = pool.QueryRow(ctx, `SELECT count(*) FROM river_job WHERE state <> 'completed'`).Scan(&n)
			return n, err
		},
	}, nil
}
