package runner_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// brief is a budget that a test can afford to use up.
const brief = 2 * time.Second

// taking returns a handler that works for d.
func taking(d time.Duration) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestRunWithoutABudgetIsAnError(t *testing.T) {
	t.Parallel()
	r, err := runner.New(newQueue(t, queue.Config{}), runner.Config{})
	check(t, err)
	if _, err := r.Run(t.Context()); !errors.Is(err, runner.ErrNoBudget) {
		t.Fatalf("got %v", err)
	}
}

func TestTheBudgetIsTheEarlierOfTheDeadlineAndTheSetting(t *testing.T) {
	t.Parallel()
	r := newRunner(t, newQueue(t, queue.Config{}), runner.Config{Budget: time.Hour})
	for deadline, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, 2 * time.Hour: time.Hour} {
		ctx, cancel := context.WithTimeout(t.Context(), deadline)
		report, err := r.Run(ctx)
		cancel()
		check(t, err)
		if got := time.Duration(report.BudgetMS) * time.Millisecond; got > want || got < want-10*time.Second {
			t.Errorf("with a deadline in %s the budget is %s; want %s", deadline, got, want)
		}
	}
}

func TestAnInvocationWithNoTimeLeftClaimsNothing(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, numbered(work, 1)...)
	ctx, cancel := context.WithTimeout(t.Context(), -time.Second)
	defer cancel()
	report, err := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed)).Run(ctx)
	check(t, err)
	equal(t, "stopped", report.Stopped, runner.StopDeadline)
	expectJob(t, q, "work-0", job.Waiting, 0)
}

func TestALockEndsBeforeTheInvocationsDeadline(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 1)...)
	inv := start(t, newRunner(t, q, runner.Config{Budget: time.Minute, LockDuration: time.Hour}, runner.Handle(work, held.handle)))
	held.await(t, 1)
	inv.kill()

	next := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))
	equal(t, "while the lock lasts", run(t, next).Counts, runner.Counts{})
	skip(t, q, time.Minute)
	equal(t, "at the deadline", run(t, next).Counts, runner.Counts{Recovered: 1, Completed: 1})
}

func TestOnlyWhatIsExpectedToFitIsStarted(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, numbered(work, 20)...)
	report := run(t, newRunner(t, q, runner.Config{Budget: brief, Concurrency: 1}, runner.Handle(work, taking(600*time.Millisecond))))
	if report.Completed == 0 || report.CutOff > 0 || !report.More || report.Stopped != runner.StopDeadline {
		t.Fatalf("report: %+v", report)
	}
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: report.Completed, Waiting: 20 - report.Completed})
}

// lateStart is a job that holds an invocation's only slot until it no longer counts as just begun.
func lateStart() (job.Job, runner.Option) {
	const opener = job.Kind[int]("opener")
	return opener.New(0).Priority(9), runner.Handle(opener, taking(1100*time.Millisecond))
}

func TestAKindThatNoLongerFitsDoesNotHoldUpShorterOnes(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	opener, opens := lateStart()
	enqueue(t, q, opener, other.New(0).ID("long"))
	enqueue(t, q, numbered(work, 5)...)
	r := newRunner(t, q, runner.Config{Concurrency: 1}, opens, runner.Handle(work, succeed), runner.Handle(other, succeed, runner.Timeout(time.Hour)))

	if report := run(t, r); report.Completed != 6 || !report.More {
		t.Fatalf("report: %+v", report)
	}
	expectJob(t, q, "long", job.Waiting, 0)
	equal(t, "an invocation that has just begun", run(t, r).Counts, runner.Counts{Completed: 1})
}

func TestAColdRunnerKnowsTheRunTimesThatOthersMeasured(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	opener, opens := lateStart()
	cold := func() *runner.Runner {
		return newRunner(t, q, runner.Config{Concurrency: 1}, opens, runner.Handle(work, succeed, runner.Timeout(time.Hour)))
	}
	enqueue(t, q, work.New(0))
	run(t, cold())
	enqueue(t, q, opener, work.New(1))
	equal(t, "counts", run(t, cold()).Counts, runner.Counts{Completed: 2})
}

func TestACutOffIsFreeOnceThenSpendsAttemptsAndSaysToSplitTheJob(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, work.New(0).ID("endless").Attempts(2).Backoff(job.Fixed(time.Hour)))
	r := newRunner(t, q, runner.Config{Budget: brief}, runner.Handle(work, untilCancelled))

	report := run(t, r)
	if report.Counts != (runner.Counts{CutOff: 1}) || !report.More || report.Stopped != runner.StopDeadline {
		t.Fatalf("report: %+v", report)
	}
	expectJob(t, q, "endless", job.Waiting, 0, job.EndCutOff)
	equal(t, "counts", run(t, r).Counts, runner.Counts{Retried: 1})
	skip(t, q, time.Hour)
	equal(t, "counts", run(t, r).Counts, runner.Counts{Failed: 1})
	contains(t, expectJob(t, q, "endless", job.Failed, 2, job.EndCutOff, job.EndCutOff, job.EndCutOff).Error, "split the job")
}

func TestAJobThatWasCutOffNextStartsWithAFullAllowance(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{Policy: job.Policy{Timeout: time.Hour}})
	enqueue(t, q, work.New(0).ID("cut"))
	equal(t, "counts", run(t, newRunner(t, q, runner.Config{Budget: brief}, runner.Handle(work, untilCancelled))).Counts, runner.Counts{CutOff: 1})

	opener, opens := lateStart()
	enqueue(t, q, opener)
	r := newRunner(t, q, runner.Config{Concurrency: 1}, opens, runner.Handle(work, succeed))
	run(t, r)
	expectJob(t, q, "cut", job.Waiting, 0, job.EndCutOff)
	run(t, r)
	expectJob(t, q, "cut", job.Completed, 1, job.EndCutOff, job.EndCompleted)
}

func TestAShortBudgetLeavesALongKindWhileALongerBudgetIsAround(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	handlers := runner.Options(runner.Handle(work, succeed), runner.Handle(other, succeed, runner.Timeout(10*time.Minute)))
	run(t, newRunner(t, q, runner.Config{Budget: 15 * time.Minute}, handlers))
	short := newRunner(t, q, runner.Config{Budget: time.Minute}, handlers)

	enqueue(t, q, other.New(0).ID("long"), work.New(0))
	equal(t, "counts", run(t, short).Counts, runner.Counts{Completed: 1})
	expectJob(t, q, "long", job.Waiting, 0)
	skip(t, q, time.Hour)
	run(t, short)
	expectJob(t, q, "long", job.Completed, 1, job.EndCompleted)
}

func TestAHandlerThatIgnoresItsContextIsAbandoned(t *testing.T) {
	t.Parallel()
	q, release := newQueue(t, queue.Config{}), make(chan struct{})
	defer close(release)
	deaf := make(chan context.Context, 1)
	enqueue(t, q, other.New(0).ID("deaf"), work.New(0))
	report := run(t, newRunner(t, q, runner.Config{Budget: brief}, runner.Handle(work, succeed),
		runner.Handle(other, func(ctx context.Context, _ int) error { deaf <- ctx; <-release; return nil })))

	if report.Abandoned != 1 || report.Completed != 1 {
		t.Fatalf("report: %+v", report)
	}
	expectJob(t, q, "deaf", job.Waiting, 0, job.EndCutOff)
	equal(t, "locks left", stats(t, q).Invocations, 0)
	held, _ := running.From(<-deaf)
	equal(t, "what its guards are told of its lock", held.Held(), false)
}

func TestParallelInvocationsShareABacklog(t *testing.T) {
	t.Parallel()
	q, ran := newQueue(t, queue.Config{}), new(tape[int])
	enqueue(t, q, numbered(work, 240)...)
	var fleet []*invocation
	for range 3 {
		fleet = append(fleet, start(t, newRunner(t, q, runner.Config{Concurrency: 4}, runner.Handle(work, func(ctx context.Context, n int) error {
			ran.add(n)
			return taking(50*time.Millisecond)(ctx, n)
		}))))
	}
	for i, inv := range fleet {
		if share := inv.wait().Completed; share < 30 {
			t.Errorf("invocation %d ran %d of 240 jobs", i, share)
		}
	}
	equal(t, "jobs run", slices.Sorted(slices.Values(ran.all())), upTo(240))
}

func TestJobsClaimedAheadAndNotStartedGoBackToTheirOldPlace(t *testing.T) {
	t.Parallel()
	q, held, ran := newQueue(t, queue.Config{}), newGate(), new(tape[int])
	enqueue(t, q, numbered(work, 500)...)
	// Quick jobs teach it to claim ahead. The first that finds others claimed behind it blocks the only slot.
	inv := start(t, newRunner(t, q, runner.Config{Concurrency: 1}, runner.Handle(work, func(ctx context.Context, n int) error {
		if next, err := q.Get(ctx, numberedID(n+1)); err == nil && next.State == job.Active && len(held.all()) == 0 {
			return held.handle(ctx, n)
		}
		return nil
	})))
	held.await(t, 1)
	blocked := held.all()[0]
	awaitState(t, q, numberedID(blocked+1), job.Waiting)
	expectJob(t, q, numberedID(blocked+1), job.Waiting, 0)
	inv.cancel(nil)
	held.open()
	if report := inv.wait(); report.Returned == 0 || report.Completed != blocked+1 {
		t.Fatalf("blocked at job %d; report: %+v", blocked, report)
	}

	run(t, newRunner(t, q, runner.Config{Concurrency: 1}, runner.Handle(work, ran.handle)))
	equal(t, "the order of the rest", ran.all(), upTo(500)[blocked+1:])
}
