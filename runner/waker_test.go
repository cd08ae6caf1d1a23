package runner_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/queue"
)

// lateReplies lets each script run, and holds its reply until the test lets it pass or the caller gives up.
type lateReplies struct {
	holding   atomic.Int32 // how many more it holds
	ran, pass chan struct{}
}

func (*lateReplies) DialHook(next redis.DialHook) redis.DialHook { return next }
func (*lateReplies) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *lateReplies) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); err != nil || cmd.Name() != "evalsha" && cmd.Name() != "eval" || h.holding.Add(-1) < 0 {
			return err
		}
		h.ran <- struct{}{}
		select {
		case <-h.pass:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestConcurrentEnqueuesMakeOneWakeThoughTheFirstGivesUp(t *testing.T) {
	t.Parallel()
	for name, shared := range map[string]bool{"it has its script to itself": false, "it shares its script": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wakes, replies := new(wakeCounter), &lateReplies{ran: make(chan struct{}, 2), pass: make(chan struct{}, 2)}
			q := newQueue(t, queue.Config{Waker: wakes})
			clientOf(q).AddHook(replies)
			var patient, impatient sync.WaitGroup
			// Nothing shows that an enqueue is waiting. One that comes too late for its turn must still end in one wake.
			join := func(delay time.Duration) {
				patient.Go(func() {
					if _, err := q.Enqueue(t.Context(), work.New(0).Delay(delay)); err != nil {
						t.Error(err)
					}
				})
			}
			if replies.holding.Store(1); shared {
				replies.holding.Store(2)
				join(time.Hour)
				receive(t, "the script that others queue behind", replies.ran)
			}
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			impatient.Go(func() { _, _ = q.Enqueue(ctx, work.New(0)) })
			time.Sleep(50 * time.Millisecond)
			for range 5 {
				join(0)
			}
			if time.Sleep(50 * time.Millisecond); shared {
				replies.pass <- struct{}{}
			}
			receive(t, "the script that asks for the wake", replies.ran)
			giveUp()
			impatient.Wait()
			replies.pass <- struct{}{}
			patient.Wait()
			equal(t, "wakes", wakes.Load(), 1)
		})
	}
}

func TestPausedJobsWakeNobodyUntilTheyAreResumed(t *testing.T) {
	t.Parallel()
	for _, scope := range []queue.Scope{queue.WholeQueue, queue.OfKind("work"), queue.OfTenant("a")} {
		t.Run(string(scope), func(t *testing.T) {
			t.Parallel()
			for name, delay := range map[string]time.Duration{"waiting": 0, "about to be due": time.Second} {
				wakes := new(wakeCounter)
				q := newQueue(t, queue.Config{Waker: wakes})
				r := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))
				check(t, q.Pause(t.Context(), scope))
				enqueue(t, q, work.New(0).Tenant("a").Delay(delay))
				equal(t, "wakes by an enqueue of a job that is "+name, wakes.Load(), 0)
				skip(t, q, time.Minute)
				equal(t, "more", run(t, r).More, false)
				check(t, q.SetLimit(t.Context(), queue.OfKind("other"), queue.Limit{Concurrency: 1}))
				equal(t, "wakes by a tick and a setting", wakes.Load(), 0)
				check(t, q.Resume(t.Context(), scope))
				equal(t, "wakes once resumed", wakes.Load(), 1)
			}
		})
	}
}

func TestAPausedTenantsJobThatHasGoneHidesNoOtherFromAWake(t *testing.T) {
	t.Parallel()
	wakes := new(wakeCounter)
	q := newQueue(t, queue.Config{Waker: wakes})
	check(t, q.Pause(t.Context(), queue.OfTenant("paused")))
	enqueue(t, q, work.New(0).Tenant("paused").ID("gone"), work.New(1).Tenant("free").ID("later").Delay(time.Hour))
	check(t, q.Cancel(t.Context(), "gone"))
	equal(t, "wakes for nothing", wakes.Load(), 0)
	check(t, q.RunNow(t.Context(), "later"))
	equal(t, "wakes", wakes.Load(), 1)
}

func TestAJobThatIsLeftToALongerRunnerWakesNoShortOne(t *testing.T) {
	t.Parallel()
	wakes := new(wakeCounter)
	q := newQueue(t, queue.Config{Waker: wakes})
	handlers := runner.Options(runner.Handle(work, taking(time.Second)), runner.Handle(other, succeed))
	enqueue(t, q, work.New(0), other.New(0))
	run(t, newRunner(t, q, runner.Config{Budget: time.Hour}, handlers))

	// The first wake shows the queue how short a woken invocation is. Having run another job, that one wakes no successor.
	short := newRunner(t, q, runner.Config{Budget: time.Second}, handlers)
	enqueue(t, q, work.New(1), other.New(0))
	wakes.Store(0)
	report, err := short.Run(runner.Woken(t.Context()))
	check(t, err)
	equal(t, "counts", report.Counts, runner.Counts{Completed: 1})
	for n := range 3 {
		skip(t, q, 10*time.Second)
		enqueue(t, q, work.New(n))
		check(t, q.Resume(t.Context(), queue.WholeQueue))
	}
	equal(t, "wakes", wakes.Load(), 0)

	skip(t, q, time.Hour)
	enqueue(t, q, work.New(0))
	equal(t, "wakes once the longer runner has gone", wakes.Load(), 1)
}

type wakerFunc func(context.Context) error

func (f wakerFunc) Wake(ctx context.Context) error { return f(ctx) }

func TestASlowWakerThatFailsIsTriedEverLessOftenByAllProducers(t *testing.T) {
	t.Parallel()
	var second int
	var triedAt []int
	config := queue.Config{Logger: quiet, Waker: wakerFunc(func(ctx context.Context) error {
		triedAt = append(triedAt, second)
		return errors.Join(errBroken, taking(300*time.Millisecond)(ctx, 0))
	})}
	q := newQueue(t, config)
	config.Name = q.Name()
	twin, err := queue.New(clientOf(q), config)
	check(t, err)
	for second = range 120 {
		enqueue(t, []*queue.Queue{q, twin}[second%2], work.New(0))
		skip(t, q, time.Second)
	}
	// It pauses for 3 s, and then twice as long each time, up to a minute.
	if len(triedAt) < 2 || len(triedAt) > 7 {
		t.Fatalf("in two minutes the waker was tried at the seconds %v", triedAt)
	}
}
