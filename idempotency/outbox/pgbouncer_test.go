//go:build all

package outbox_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stintjobs/stint/dev/local/infra"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/runnertest"
)

func TestProducersShareTwoConnectionsOfPgBouncer(t *testing.T) {
	t.Parallel()
	ctx, url, q := t.Context(), infra.NewPgBouncer(t, 2).URL, runnertest.New(t).Queue()
	var wg sync.WaitGroup
	for range 10 {
		pool, err := pgxpool.New(ctx, url) // By default it prepares statements.
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close()
		wg.Go(func() {
			err := idempotency.New(pool).Migrate(ctx)
			for range 5 {
				err = errors.Join(err, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
					_, err := outbox.In(tx).Queue(q.Name()).Enqueue(ctx, slices.Repeat([]job.Job{note.New("a")}, 4)...)
					return err
				}), outbox.Flush(ctx, pool, q))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if stats, err := q.Stats(ctx); err != nil || stats.Counts.Waiting != 200 {
		t.Errorf("got %+v and %v, want 200 waiting jobs", stats.Counts, err)
	}
}
