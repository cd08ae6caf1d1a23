package outbox_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/runnertest"
)

func TestMain(m *testing.M) { runnertest.Main(m) }

const note = job.Kind[string]("note")

// fixture is a runner with a relay, which remembers the notes that it ran.
type fixture struct {
	*runnertest.Harness
	t     testing.TB
	mu    sync.Mutex
	notes []string
}

func setup(t testing.TB) *fixture {
	f := &fixture{Harness: runnertest.New(t), t: t}
	f.Use(outbox.Relay(f.Pool()), runner.Handle(note, func(_ context.Context, text string) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.notes = append(f.notes, text)
		return nil
	}))
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) begin() (pgx.Tx, outbox.Outbox) {
	f.t.Helper()
	tx, err := f.Pool().Begin(f.t.Context())
	f.check(err)
	f.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx, outbox.In(tx).Queue(f.Queue().Name())
}

func (f *fixture) commit(jobs ...job.Job) []string {
	f.t.Helper()
	tx, box := f.begin()
	ids, err := box.Enqueue(f.t.Context(), jobs...)
	f.check(err)
	f.check(tx.Commit(f.t.Context()))
	return ids
}

func (f *fixture) flush() {
	f.t.Helper()
	f.check(outbox.Flush(f.t.Context(), f.Pool(), f.Queue()))
}

func (f *fixture) loseRedis() {
	f.t.Helper()
	f.check(f.Queue().Remove(f.t.Context()))
}

// age makes the rows older. Redis's clock stays where it is.
func (f *fixture) age(d time.Duration) {
	f.t.Helper()
	f.Exec(`UPDATE stint_outbox SET created_at = created_at - $1::interval, next_offer_at = next_offer_at - $1`, d)
}

// later makes every row due again, and runs invocations until all have been offered. One may not have the time.
func (f *fixture) later() {
	f.t.Helper()
	f.age(3 * time.Minute)
	f.relayAll()
}

func (f *fixture) relayAll() {
	f.t.Helper()
	local.Eventually(f.t, "no row is due", func() bool {
		f.Drain()
		return !f.anyDue()
	})
}

func (f *fixture) anyDue() (due bool) {
	f.t.Helper()
	f.check(f.Pool().QueryRow(f.t.Context(), `SELECT EXISTS (SELECT FROM stint_outbox WHERE next_offer_at <= now())`).Scan(&due))
	return due
}

func (f *fixture) rows() (n int) {
	f.t.Helper()
	f.check(f.Pool().QueryRow(f.t.Context(), `SELECT count(*) FROM stint_outbox`).Scan(&n))
	return n
}

// want checks the rows that are left, and the notes that have run, in alphabetical order.
func (f *fixture) want(rows int, notes ...string) {
	f.t.Helper()
	if got := f.rows(); got != rows {
		f.t.Errorf("%d rows are left, want %d", got, rows)
	}
	if d := diff.Of(notes, slices.Sorted(slices.Values(f.notes))); d != "" {
		f.t.Errorf("notes:\n%.2000s", d)
	}
}
