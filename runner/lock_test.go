package runner_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// outlastLock lets rival make invocations for two lengths of a lock. None may find a job to recover.
func outlastLock(t *testing.T, lock time.Duration, rival *runner.Runner) {
	t.Helper()
	for end := time.Now().Add(2 * lock); time.Now().Before(end); time.Sleep(lock / 10) {
		equal(t, "jobs that a rival recovered", run(t, rival).Recovered, 0)
	}
}

func TestAJobThatOutlastsTheLockDurationRunsOnce(t *testing.T) {
	t.Parallel()
	q, held, ran := newQueue(t, queue.Config{}), newGate(), new(tape[int])
	enqueue(t, q, numbered(work, 10)...)
	r := newRunner(t, q, runner.Config{LockDuration: time.Second, Concurrency: 1}, runner.Handle(work, func(ctx context.Context, n int) error {
		if ran.add(n); n == 3 {
			return held.handle(ctx, n)
		}
		return nil
	}))
	first := start(t, r)
	held.await(t, 1)
	outlastLock(t, time.Second, r)
	held.open()
	first.wait()
	equal(t, "jobs run", slices.Sorted(slices.Values(ran.all())), upTo(10))
	expectJob(t, q, "work-3", job.Completed, 1, job.EndCompleted)
}

// It is not parallel, since it takes every core.
func TestCPUBoundHandlersKeepTheirLock(t *testing.T) {
	q := newQueue(t, queue.Config{})
	enqueue(t, q, numbered(work, 4)...)
	var done atomic.Bool
	defer done.Store(true)
	inv := start(t, newRunner(t, q, runner.Config{LockDuration: time.Second}, runner.Handle(work, func(ctx context.Context, _ int) error {
		for spins := 0; !done.Load(); {
			spins++
		}
		return ctx.Err()
	})))
	awaitState(t, q, "work-3", job.Active)
	outlastLock(t, time.Second, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed)))
	done.Store(true)
	equal(t, "counts", inv.wait().Counts, runner.Counts{Completed: 4})
}

func TestWhenALockExpiresAsItsJobCompletesOneSideWins(t *testing.T) {
	const rounds = 500
	q, started, finish := newQueue(t, queue.Config{}), make(chan int), make(chan struct{})
	holder := newRunner(t, q, runner.Config{}, runner.HandleResult(work, func(_ context.Context, n int) (string, error) {
		started <- n
		<-finish
		return "holder", nil
	}))
	rival := newRunner(t, q, runner.Config{}, runner.HandleResult(work, func(context.Context, int) (string, error) { return "rival", nil }))

	wins := map[string]int{}
	for n, j := range numbered(work, rounds) {
		enqueue(t, q, j)
		first := start(t, holder)
		receive(t, "the job to start", started)
		skip(t, q, time.Minute)
		var racing sync.WaitGroup
		racing.Go(func() {
			time.Sleep(time.Duration(n%3) * 300 * time.Microsecond)
			finish <- struct{}{}
		})
		time.Sleep(time.Duration(n%2) * 300 * time.Microsecond)
		second := run(t, rival)
		racing.Wait()
		report, err := first.result()

		winner := `"holder"`
		if errors.Is(err, runner.ErrLockLost) {
			winner, err = `"rival"`, nil
		}
		check(t, err)
		record := get(t, q, numberedID(n))
		if report.Completed+second.Completed != 1 || record.State != job.Completed || string(record.Result) != winner {
			t.Fatalf("round %d: the holder completed %d and the rival %d; want the result %s in %+v", n, report.Completed, second.Completed, winner, record)
		}
		wins[winner]++
	}
	equal(t, "sides that ever won", len(wins), 2)
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: rounds})
}

// Moving Redis's clock one way is the same as every runner's being wrong the other way.
func TestARunnersOwnClockDecidesNothing(t *testing.T) {
	t.Parallel()
	for name, skew := range map[string]time.Duration{"five minutes fast": -5 * time.Minute, "five minutes slow": 5 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q, held, ran := newQueue(t, queue.Config{}), newGate(), new(tape[int])
			skip(t, q, skew)
			enqueue(t, q, other.New(0))
			holder := start(t, newRunner(t, q, runner.Config{}, runner.Handle(other, held.handle)))
			held.await(t, 1)

			now := stats(t, q).Now
			enqueue(t, q, work.New(1).ID("due").Delay(200*time.Millisecond), work.New(2).Delay(2*time.Minute), work.New(3).At(now.Add(2*time.Minute)))
			report := run(t, newRunner(t, q, runner.Config{Linger: 2 * time.Second}, runner.Handle(work, ran.handle), runner.Handle(other, succeed)))
			equal(t, "counts", report.Counts, runner.Counts{Completed: 1})
			equal(t, "jobs run", ran.all(), []int{1})
			if off := get(t, q, "due").History[0].StartedAt.Sub(now); off.Abs() > time.Minute {
				t.Errorf("its history is %s off Redis's clock", off)
			}
			held.open()
			equal(t, "the holder's counts", holder.wait().Counts, runner.Counts{Completed: 1})
		})
	}
}

// dieHolding starts an invocation, kills it once that many jobs have started, and lets its lock run out.
func dieHolding(t *testing.T, q *queue.Queue, jobs int) *invocation {
	t.Helper()
	held := newGate()
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, held.handle)))
	held.await(t, jobs)
	inv.kill()
	skip(t, q, time.Minute)
	return inv
}

func TestJobsCaughtInTwoDeathsRunWithNothingElseInTheProcess(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, numbered(work, 4)...)
	dieHolding(t, q, 4)
	dieHolding(t, q, 4)
	enqueue(t, q, numbered(other, 40)...)

	var running atomic.Int64
	company := new(tape[int64])
	r := newRunner(t, q, runner.Config{}, runner.Handle(other, taking(10*time.Millisecond)), runner.Handle(work, func(context.Context, int) error {
		before := running.Load()
		time.Sleep(20 * time.Millisecond)
		company.add(max(before, running.Load()) - 1)
		return nil
	}), runner.Middleware(func(ctx context.Context, next func(context.Context) error) error {
		running.Add(1)
		defer running.Add(-1)
		return next(ctx)
	}))
	first, second := start(t, r), start(t, r)
	equal(t, "completed", first.wait().Completed+second.wait().Completed, 44)
	equal(t, "handlers beside each suspect", company.all(), []int64{0, 0, 0, 0})
	expectJob(t, q, "work-0", job.Completed, 1, job.EndKilled, job.EndKilled, job.EndCompleted)
}

func TestRecordsDeletedBehindTheRunnersBackAreReportedOnce(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 3)...)
	r := newRunner(t, q, runner.Config{Concurrency: 1}, runner.Handle(work, held.handle))
	inv := start(t, r)
	held.await(t, 1)
	check(t, clientOf(q).HDel(t.Context(), keyOf(q, "jobs"), "work-0", "work-1").Err())
	held.open()

	equal(t, "counts", inv.wait().Counts, runner.Counts{Lost: 2, Completed: 1})
	equal(t, "jobs run", held.all(), []int{0, 2})
	equal(t, "the next invocation's counts", run(t, r).Counts, runner.Counts{})
	equal(t, "lost in all", stats(t, q).Totals.Lost, 2)
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: 1})
}
