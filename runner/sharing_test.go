package runner_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// ofManyKinds returns jobs numbered in order whose kinds are drawn at random, and a handler for each kind.
func ofManyKinds(n, kinds int, handler func(context.Context, int) error) (jobs []job.Job, handlers runner.Option) {
	kind, random := func(i int) job.Kind[int] { return job.Kind[int]("kind" + strconv.Itoa(i)) }, rand.New(rand.NewPCG(1, 1))
	for i := range n {
		jobs = append(jobs, kind(random.IntN(kinds)).New(i))
	}
	var all []runner.Option
	for i := range kinds {
		all = append(all, runner.Handle(kind(i), handler))
	}
	return jobs, runner.Options(all...)
}

func TestALimitedTenantsJobsAreParkedOnceHoweverManyKindsItHas(t *testing.T) {
	t.Parallel()
	q := openQueue(t, local.OwnRedis(t).URL, queue.Config{TenantLimit: queue.Limit{Concurrency: 20}})
	jobs, handlers := ofManyKinds(2000, 50, succeed)
	for i := range jobs {
		jobs[i] = jobs[i].Tenant("big")
	}
	enqueue(t, q, jobs...)
	calls, _ := billed(t, q, func() {
		equal(t, "completed", run(t, newRunner(t, q, runner.Config{Concurrency: 100}, handlers)).Completed, len(jobs))
	})
	// Freeing jobs of every kind for each 20 that may run would take over 5,000 reads.
	if calls["zrangebylex"] > len(jobs) {
		t.Fatalf("%d reads of the index for %d jobs", calls["zrangebylex"], len(jobs))
	}
}

func TestAPausedKindDoesNotKeepItsTenantsOtherKindsParked(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{TenantLimit: queue.Limit{Concurrency: 1}})
	check(t, q.Pause(t.Context(), queue.OfTenant("a")))
	for n := range 5 {
		enqueue(t, q, other.New(n).Tenant("a").Priority(1), work.New(n).Tenant("a"))
	}
	r := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed), runner.Handle(other, succeed))
	run(t, r)
	check(t, q.Pause(t.Context(), queue.OfKind("other")))
	check(t, q.Resume(t.Context(), queue.OfTenant("a")))
	equal(t, "completed beside the paused kind", run(t, r).Completed, 5)
	check(t, q.Resume(t.Context(), queue.OfKind("other")))
	equal(t, "completed after it", run(t, r).Completed, 5)
}

func TestJobsOfSeveralKindsRunFirstInFirstOutThoughTheyAreClaimedAhead(t *testing.T) {
	t.Parallel()
	q, ran := newQueue(t, queue.Config{}), new(tape[int])
	jobs, handlers := ofManyKinds(1500, 3, func(ctx context.Context, n int) error {
		ran.add(n)
		return taking(500*time.Microsecond)(ctx, n)
	})
	enqueue(t, q, jobs...)
	report := run(t, newRunner(t, q, runner.Config{Concurrency: 1}, handlers))
	if order := ran.all(); len(order) != len(jobs) || !slices.IsSorted(order) {
		t.Fatalf("%d of %d jobs ran, and in order: %t; %+v", len(order), len(jobs), slices.IsSorted(order), report.Counts)
	}
}

func TestAnIdleQueueIsStillServedWhileAnotherLingers(t *testing.T) {
	t.Parallel()
	first, second := newQueue(t, queue.Config{}), newQueue(t, queue.Config{})
	enqueue(t, first, work.New(0).Delay(time.Second))
	report := run(t, newRunner(t, first, runner.Config{Linger: time.Minute}, runner.Handle(work, func(ctx context.Context, n int) error {
		_, err := second.Enqueue(ctx, work.New(n))
		return err
	}), runner.Serve(second, runner.Handle(work, succeed))))
	equal(t, "completed", report.Completed, 2)
}

func TestAnInvocationDoesNotSpinWhileItsHookIsBehind(t *testing.T) {
	t.Parallel()
	q, told := openQueue(t, local.OwnRedis(t).URL, queue.Config{}), new(tape[string])
	enqueue(t, q, numbered(work, 2500)...)
	_, err := q.CancelAll(t.Context(), queue.Filter{State: job.Waiting})
	check(t, err)
	var report runner.Report
	calls, _ := billed(t, q, func() {
		report = run(t, newRunner(t, q, runner.Config{Concurrency: 2000}, runner.Hooks{Cancelled: func(_ context.Context, r job.Record) {
			told.add(r.ID)
			time.Sleep(200 * time.Microsecond)
		}}))
	})
	if most := int(report.UsedMS/50) + 40; len(told.all()) != 2500 || calls["evalsha"] > most {
		t.Fatalf("the hook was told of %d jobs, in %d round trips and %d ms", len(told.all()), calls["evalsha"], report.UsedMS)
	}
}
