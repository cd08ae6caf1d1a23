package systemtest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	lifeCycle(t, openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)}), newLedger(t))
}

func newLedger(t *testing.T) *idempotency.Ledger {
	t.Helper()
	return openLedger(t, migrate(t, local.DatabaseURL(t)))
}

// lifeCycle does all that an app and its operator do. It needs an empty queue and leaves one,
// and needs a ledger that it has not used before.
func lifeCycle(t *testing.T, q *queue.Queue, ledger *idempotency.Ledger) {
	s := newSite(t, q, ledger)
	for _, stage := range []func(*site){
		duplicates, delays, retries, fanOut, tenantLimits, cancels, kills, guards, outboxJobs, schedules, listings, emptying,
	} {
		stage(s)
	}
}

func duplicates(s *site) {
	equal(s.t, "receipts", s.enqueue(named(plain, "first"), named(plain, "first")), []queue.Receipt{{ID: "first"}, {ID: "first", Duplicate: true}})
	equal(s.t, "completed", s.run().Completed, 1)
	equal(s.t, "result", string(s.expect("first", job.Completed).Result), `"first"`)
	equal(s.t, "a duplicate of an ended job", s.enqueue(named(plain, "first"))[0].Duplicate, true)
	s.run()
	s.expectOnce("first")
}

func delays(s *site) {
	s.enqueue(named(plain, "later").Delay(time.Hour))
	s.run()
	s.expect("later", job.Delayed)
	s.skip(time.Hour)
	s.run()
	s.expectOnce("later")
}

func retries(s *site) {
	s.enqueue(
		plain.New(work{Name: "flaky", Fails: 2}).ID("flaky"),
		plain.New(work{Name: "broken", Fails: 2}).ID("broken").Attempts(2))
	s.finish()
	equal(s.t, "attempts", s.expect("flaky", job.Completed).AttemptsSpent, 3)
	equal(s.t, "error", s.expect("broken", job.Failed).Error, errRefused.Error())
	check(s.t, s.queue.Retry(s.t.Context(), "broken"))
	s.run()
	s.expectOnce("flaky", "broken")
}

func fanOut(s *site) {
	args := items{Name: "batch", Count: 10, Slow: 2}
	s.enqueue(batch.New(args).ID("batch"))
	s.run()
	s.expect("batch", job.WaitingChildren)
	s.finish()
	equal(s.t, "children", *s.expect("batch", job.Completed).Children, job.Children{Made: 10, Completed: 10, AllMade: true})
	s.expectOnce(args.effects()...)
}

func tenantLimits(s *site) {
	check(s.t, s.queue.SetLimit(s.t.Context(), queue.OfTenant("busy"), queue.Limit{Rate: 2, Per: time.Hour}))
	for i := range 3 {
		s.enqueue(named(plain, fmt.Sprint("busy ", i)).Tenant("busy"), named(plain, fmt.Sprint("calm ", i)).Tenant("calm"))
	}
	equal(s.t, "completed under the limit", s.run().Completed, 5)
	s.expect("busy 2", job.Waiting)
	s.skip(2 * time.Hour)
	s.run()
	s.expectOnce("busy 0", "busy 1", "busy 2", "calm 0", "calm 1", "calm 2")
	check(s.t, s.queue.SetLimit(s.t.Context(), queue.OfTenant("busy"), queue.Limit{}))
}

func cancels(s *site) {
	s.enqueue(named(plain, "unwanted"))
	check(s.t, s.queue.Cancel(s.t.Context(), "unwanted"))
	s.skip(time.Second)
	var told []string
	s.deploy(runner.Hooks{Cancelled: func(_ context.Context, r job.Record) { told = append(told, r.ID) }})
	s.run()
	s.expect("unwanted", job.Cancelled)
	equal(s.t, "cancelled jobs that the hook was given", told, []string{"unwanted"})
	equal(s.t, "runs of the cancelled job", s.receiver.count("unwanted"), 0)
}

func kills(s *site) {
	s.enqueue(named(plain, "killed").Attempts(1))
	s.die(crash.AfterClaim)
	s.expect("killed", job.Active)
	s.skip(time.Minute)
	equal(s.t, "recovered", s.run().Recovered, 1)
	s.expect("killed", job.Completed)
	s.expectOnce("killed")
}

// guards kills each guard just after its effect.
func guards(s *site) {
	for _, kind := range []job.Kind[work]{entry, charge, mail} {
		s.enqueue(named(kind, string(kind)))
		s.die(crash.AfterEffect)
		s.skip(5 * time.Minute)
		s.finish()
	}
	s.expect("entry", job.Completed)
	s.expect("charge", job.Completed)
	s.expect("mail", job.Failed)
	equal(s.t, "effects in doubt", s.inDoubt(), 1)
	check(s.t, s.ledger.Resolve(s.t.Context(), "mail", "mail", idempotency.Happened, nil))
	check(s.t, s.queue.Retry(s.t.Context(), "mail"))
	s.finish()
	s.expect("mail", job.Completed)
	s.expectOnce("entry", "charge", "mail")
}

func outboxJobs(s *site) {
	s.deploy(outbox.Relay(s.ledger.Pool()))
	s.enqueueByOutbox(named(plain, "flushed"))
	check(s.t, outbox.Flush(s.t.Context(), s.ledger.Pool(), s.queue))
	s.expect("flushed", job.Waiting)
	s.enqueueByOutbox(named(plain, "relayed"))
	s.finish()
	s.expectOnce("flushed", "relayed")
}

func schedules(s *site) {
	s.deploy(runner.Schedule{Name: local.QueueName(s.t), Job: plain.New(work{Name: "hourly"}), Every: time.Hour})
	equal(s.t, "fired at once", s.run().Scheduled, 0)
	s.skip(time.Hour)
	equal(s.t, "fired after an hour", s.run().Scheduled, 1)
	s.run()
	s.expectOnce("hourly")
}

func listings(s *site) {
	s.enqueue(named(plain, "waiting"), named(plain, "delayed").Delay(time.Hour))
	counts := s.stats().Counts
	equal(s.t, "counts", counts, queue.Counts{Waiting: 1, Delayed: 1, Completed: 28, Cancelled: 1})
	for _, state := range job.States() {
		equal(s.t, "listed as "+string(state), len(s.list(state)), counts.Of(state))
	}
	activity, err := s.queue.Activity(s.t.Context())
	check(s.t, err)
	equal(s.t, "jobs that the last invocation completed", activity.Invocations[0].Completed, 1)
}

func emptying(s *site) {
	_, err := s.queue.Empty(s.t.Context())
	check(s.t, err)
	equal(s.t, "counts", s.stats().Counts, queue.Counts{})
	if _, err := s.queue.Get(s.t.Context(), "first"); !errors.Is(err, queue.ErrNotFound) {
		s.t.Fatalf("a job of the emptied queue: %v", err)
	}
}
