package runner_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestAQueueWhoseRedisGoesSilentHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for _, silentFirst := range []bool{true, false} {
		for _, midRun := range []bool{true, false} {
			t.Run(fmt.Sprintf("first %t, in mid-run %t", silentFirst, midRun), func(t *testing.T) {
				t.Parallel()
				direct, silent, link := proxied(t)
				healthy, held := newQueue(t, queue.Config{}), newGate()
				enqueue(t, direct, numbered(work, 100)...)
				enqueue(t, healthy, numbered(other, 300)...)
				handlers := runner.Options(runner.Handle(work, held.handle), runner.Handle(other, func(ctx context.Context, _ int) error {
					select {
					case <-held.opened:
					case <-ctx.Done():
					}
					return ctx.Err()
				}))
				first, second := healthy, silent
				if silentFirst {
					first, second = silent, healthy
				}
				if !midRun {
					link.BlackHole()
				}
				// The silent queue does not give up during the test, so the healthy one cannot pass by waiting for that.
				inv := start(t, newRunner(t, first, runner.Config{LockDuration: ample, Concurrency: 400}, handlers, runner.Serve(second, handlers)))
				if midRun {
					held.await(t, 1)
					link.BlackHole()
				}
				held.open()
				awaitCompleted(t, healthy, 300)
				equal(t, "the healthy queue's totals", stats(t, healthy).Totals, queue.Tally{Completed: 300})
				check(t, link.Heal())
				_, _ = inv.result() // an arrival that timed out is an error, and the rest is not
			})
		}
	}
}

func TestALostLockCancelsOnlyItsOwnQueuesJobs(t *testing.T) {
	t.Parallel()
	direct, silent, link := proxied(t)
	healthy, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, direct, work.New(0))
	enqueue(t, healthy, other.New(0).ID("healthy"))
	causes := make(chan error, 1)
	inv := start(t, newRunner(t, silent, runner.Config{LockDuration: 2 * time.Second}, runner.Handle(work, func(ctx context.Context, _ int) error {
		link.BlackHole()
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	}), runner.Serve(healthy, runner.Handle(other, held.handle))))
	expectError(t, receive(t, "the handler to be cancelled", causes), runner.ErrLockLost)
	held.open()
	_, err := inv.result()
	expectError(t, err, runner.ErrLockLost)
	expectJob(t, healthy, "healthy", job.Completed, 1, job.EndCompleted)
}

func TestAnOutageIsNeverHeldAgainstTheJobsThatItInterrupts(t *testing.T) {
	t.Parallel()
	const outages = 5
	for name, rivalRecovers := range map[string]bool{"the same process recovers the job": false, "another process recovers it first": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q, far, link := proxied(t)
			enqueue(t, q, work.New(0).ID("unlucky").Attempts(1))
			tries := new(tape[int])
			r := newRunner(t, far, runner.Config{LockDuration: 500 * time.Millisecond}, runner.Handle(work, func(ctx context.Context, n int) error {
				if tries.add(n); len(tries.all()) > outages {
					return nil
				}
				link.Refuse()
				return untilCancelled(ctx, n)
			}))
			for len(tries.all()) <= outages && !get(t, q, "unlucky").State.Ended() {
				if _, err := start(t, r).result(); err != nil {
					expectError(t, err, queue.ErrUnavailable)
				}
				check(t, link.Heal())
				skip(t, q, time.Minute)
				if rivalRecovers {
					run(t, newRunner(t, q, runner.Config{}))
				}
			}
			if record := get(t, q, "unlucky"); record.State != job.Completed || record.AttemptsSpent != 1 {
				t.Fatalf("the job is %s with %d spent: %s", record.State, record.AttemptsSpent, record.Error)
			}
		})
	}
}
