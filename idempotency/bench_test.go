package idempotency_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
)

// benchmark runs b.N guarded jobs on 300 handlers, each job with a document of its own.
func benchmark(b *testing.B, run func(f *fixture, id string) error) {
	f := setupAt(b, local.DatabaseURL(b))
	f.exec(`INSERT INTO documents SELECT n FROM generate_series(100, $1::int) AS n`, b.N)
	f.exec(`ANALYZE documents`)
	var next atomic.Int64
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for range 300 {
		wg.Go(func() {
			for id := next.Add(1); id <= int64(b.N); id = next.Add(1) {
				if err := run(f, strconv.FormatInt(id, 10)); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	b.StopTimer()
	if got := f.effects.Load(); got != int64(b.N) {
		b.Fatalf("%d of %d effects were made", got, b.N)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
}

const plainUpdate = `UPDATE documents SET reminded = true WHERE id = $1 AND NOT reminded`

func BenchmarkLedgerAlone(b *testing.B) {
	benchmark(b, func(f *fixture, id string) error {
		_, err := f.atMostOnce(f.job(), bare(id), f.send)
		return err
	})
}

func BenchmarkLedgerAndMark(b *testing.B) {
	benchmark(b, func(f *fixture, id string) error {
		g := reminder(id)
		g.Mark = idempotency.SQL(plainUpdate, id)
		_, err := f.atMostOnce(f.job(), g, f.send)
		return err
	})
}

func BenchmarkInTx(b *testing.B) {
	benchmark(b, func(f *fixture, id string) error {
		_, err := f.inTx(f.job(), bare(id), f.send)
		return err
	})
}

// BenchmarkBareUpdate is the yardstick: the application's UPDATE with no guard.
func BenchmarkBareUpdate(b *testing.B) {
	benchmark(b, func(f *fixture, id string) error {
		tag, err := f.Pool().Exec(f.Context(), plainUpdate, id)
		f.effects.Add(tag.RowsAffected())
		return err
	})
}

// BenchmarkMillionSettledRows times what must not slow down as the ledger grows.
func BenchmarkMillionSettledRows(b *testing.B) {
	f := setupAt(b, local.DatabaseURL(b))
	f.exec(`INSERT INTO stint_effects (operation, key, guard, state, token, started_at, lease_until, gone_at, doubt_at, settled_at)
		SELECT 'old', lpad(n::text, 7, '0'), 'keyed', 'done', n, now(), now(), now(), now(), now() FROM generate_series(1, 1000000) AS n`)
	f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), bare("1"), failWith(errProvider)))
	list := func(state idempotency.State) func() error {
		return func() error { _, err := f.Effects(b.Context(), idempotency.Query{State: state}); return err }
	}
	for name, run := range map[string]func() error{
		"CountInDoubt": func() error { _, err := f.CountInDoubt(b.Context()); return err },
		"ListInDoubt":  list(idempotency.StateInDoubt),
		"ListRefused":  list(idempotency.StateRefused),
		"ListDone":     list(idempotency.StateDone),
		"ListAll":      list(""),
		"PruneNothing": func() error { return f.Prune(b.Context()) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
