package systemtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/internal/ledgerdb"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// site is the app on one queue, driven an invocation at a time. Any error fails the test.
type site struct {
	t        *testing.T
	queue    *queue.Queue
	ledger   *idempotency.Ledger
	receiver *receiver
	runner   *runner.Runner
}

func newSite(t *testing.T, q *queue.Queue, ledger *idempotency.Ledger) *site {
	s := &site{t: t, queue: q, ledger: ledger, receiver: newReceiver()}
	s.deploy()
	return s
}

// deploy replaces the runner with one that has the app's handlers and these options.
func (s *site) deploy(options ...runner.Option) {
	s.t.Helper()
	var err error
	s.runner, err = runner.New(s.queue, runner.Config{Budget: 2 * time.Minute, Linger: -1, Logger: quiet},
		handlers(s.receiver, s.ledger), runner.Options(options...))
	check(s.t, err)
}

// named makes a job whose id is its effect's name.
func named(kind job.Kind[work], name string) job.Job { return kind.New(work{Name: name}).ID(name) }

func (s *site) enqueue(jobs ...job.Job) []queue.Receipt {
	s.t.Helper()
	receipts, err := s.queue.Enqueue(s.t.Context(), jobs...)
	check(s.t, err)
	return receipts
}

func (s *site) enqueueByOutbox(jobs ...job.Job) {
	s.t.Helper()
	check(s.t, pgx.BeginFunc(s.t.Context(), s.ledger.Pool(), func(tx pgx.Tx) error {
		_, err := outbox.In(tx).Queue(s.queue.Name()).Enqueue(s.t.Context(), jobs...)
		return err
	}))
}

func (s *site) outboxRows() (n int) {
	s.t.Helper()
	check(s.t, s.ledger.Pool().QueryRow(s.t.Context(), `SELECT count(*) FROM stint_outbox`).Scan(&n))
	return n
}

func (s *site) run() runner.Report {
	s.t.Helper()
	report, err := s.runner.Run(s.t.Context())
	check(s.t, err)
	return report
}

// die runs an invocation that is killed when a job reaches step.
func (s *site) die(step crash.Step) {
	s.t.Helper()
	ctx, kill := context.WithCancelCause(s.t.Context())
	defer kill(nil)
	_, err := s.runner.Run(crash.With(ctx, func(at crash.Step) bool {
		if at == step {
			kill(crash.ErrKilled)
		}
		return at == step
	}))
	if !errors.Is(err, crash.ErrKilled) {
		s.t.Fatalf("no job came to the step %q: %v", step, err)
	}
}

// skip lets time pass, for the queue and in Postgres.
func (s *site) skip(d time.Duration) {
	s.t.Helper()
	check(s.t, (*store.Queue)(s.queue).Skip(s.t.Context(), d))
	s.age(d)
}

func (s *site) age(d time.Duration) {
	s.t.Helper()
	check(s.t, ledgerdb.SkipAhead(s.t.Context(), s.ledger.Pool(), d))
	check(s.t, execSQL(s.t.Context(), s.ledger,
		`UPDATE stint_outbox SET created_at = created_at - $1::interval, next_offer_at = next_offer_at - $1::interval`, d))
}

// finish runs an invocation every five minutes until no job and no outbox row is left to do.
func (s *site) finish() {
	s.t.Helper()
	for range 30 {
		if s.run(); unfinished(s.stats().Counts) == 0 && s.outboxRows() == 0 {
			return
		}
		s.skip(5 * time.Minute)
	}
	s.t.Fatalf("work is left: %+v and %d outbox rows", s.stats().Counts, s.outboxRows())
}

func unfinished(c queue.Counts) int { return c.Waiting + c.Delayed + c.Active + c.WaitingChildren }

func (s *site) stats() queue.Stats {
	s.t.Helper()
	stats, err := s.queue.Stats(s.t.Context())
	check(s.t, err)
	return stats
}

// expect returns a job's record, which must be in the given state.
func (s *site) expect(id string, state job.State) job.Record {
	s.t.Helper()
	record, err := s.queue.Get(s.t.Context(), id)
	check(s.t, err)
	if record.State != state {
		s.t.Fatalf("job %q is %s, want %s: %+v", id, record.State, state, record)
	}
	return record
}

// expectOnce checks that each of these effects has happened exactly once.
func (s *site) expectOnce(names ...string) {
	s.t.Helper()
	effects := s.receiver.all(s.t, s.ledger)
	for _, name := range names {
		equal(s.t, "times that "+name+" happened", effects[name], 1)
	}
}

// list returns every job in a state, read in small pages.
func (s *site) list(state job.State) (records []job.Record) {
	s.t.Helper()
	for paging := (queue.Paging{Limit: 7}); ; {
		page, err := s.queue.List(s.t.Context(), queue.Filter{State: state}, paging)
		check(s.t, err)
		if records, paging.Cursor = append(records, page.Jobs...), page.Next; page.Next == "" {
			return records
		}
	}
}

// resolve tells the ledger that a mail in doubt never arrived.
func (s *site) resolve(name string) {
	s.t.Helper()
	check(s.t, s.ledger.Resolve(s.t.Context(), "mail", name, idempotency.NotHappened,
		func(ctx context.Context, _ string, j job.Job) error { return s.queue.RunAgain(ctx, j) }))
}

func (s *site) inDoubt() int {
	s.t.Helper()
	n, err := s.ledger.CountInDoubt(s.t.Context())
	check(s.t, err)
	return n
}
