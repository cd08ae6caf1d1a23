// Command river is River as a contender; see package work.
package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/stintjobs/stint/tools/bench/work"
)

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

	w, kinds, workers := newWorker(s.Load, tally), s.KindNames(), river.NewWorkers()
	for _, kind := range kinds {
		river.AddWorkerArgs(workers, args{kind: kind}, w)
	}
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
			build := func(a work.Args) river.InsertManyParams {
				return river.InsertManyParams{Args: args{a, s.Tenant(a.N), kinds[s.Kind(a.N)]}, InsertOpts: insertOpts(&s.Load, a.N)}
			}
			return 0, work.InBatches(s, build, func(batch []river.InsertManyParams) (err error) {
				if len(batch) == 1 {
					_, err = client.Insert(ctx, batch[0].Args, batch[0].InsertOpts)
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
			<-w.allRan
			return 0, client.Stop(ctx) // which stores the last completions without waiting for their timer
		},
		work.Unfinished: func(ctx context.Context) (n int, err error) {
			err = pool.QueryRow(ctx, `SELECT count(*) FROM river_job WHERE state <> 'completed' AND NOT (state = 'discarded' AND $1)`, s.EndsInFailures()).Scan(&n)
			return n, err
		},
	}, nil
}
