package runner_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// wakeCounter is a waker that starts nothing.
type wakeCounter struct {
	atomic.Int64
	err error
}

func (w *wakeCounter) Wake(context.Context) error {
	w.Add(1)
	return w.err
}

// platform is a waker that starts an invocation for each wake, and has no tick.
type platform struct {
	runner  *runner.Runner
	ctx     context.Context //nolint:containedctx // the test's
	running sync.WaitGroup
	reports tape[runner.Report]
}

func newPlatform(t *testing.T) *platform { return &platform{ctx: t.Context()} }

// deploy must come before the first wake.
func (p *platform) deploy(t *testing.T, r *runner.Runner) {
	p.runner = r
	t.Cleanup(p.running.Wait)
}

func (p *platform) Wake(context.Context) error {
	p.running.Go(func() {
		report, _ := p.runner.Run(p.ctx) // tests look at what became of the jobs
		p.reports.add(report)
	})
	return nil
}

func awaitCompleted(t *testing.T, q *queue.Queue, jobs int) {
	t.Helper()
	local.Eventually(t, "the jobs complete", func() bool { return stats(t, q).Counts.Completed == jobs })
}

func TestABurstOfEnqueuesMakesAHandfulOfWakes(t *testing.T) {
	wakes := new(wakeCounter)
	q := newQueue(t, queue.Config{Waker: wakes})
	var producers sync.WaitGroup
	for range 10 {
		producers.Go(func() {
			for n := range 100 {
				if _, err := q.Enqueue(t.Context(), work.New(n)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	producers.Wait()
	if n := wakes.Load(); n < 1 || n > 5 {
		t.Fatalf("1,000 enqueues made %d wakes", n)
	}
}

func TestAFailedWakeDoesNotFailTheEnqueueAndIsTriedAgainLater(t *testing.T) {
	t.Parallel()
	wakes := &wakeCounter{err: errBroken}
	q := newQueue(t, queue.Config{Waker: wakes})
	enqueue(t, q, work.New(0))
	skip(t, q, time.Minute)
	enqueue(t, q, work.New(1))
	equal(t, "wakes", wakes.Load(), 2)
}

func TestAnAwakeInvocationWithFreeSlotsTakesANewJobWithoutAWake(t *testing.T) {
	t.Parallel()
	wakes, held := new(wakeCounter), newGate()
	q := newQueue(t, queue.Config{Waker: wakes})
	enqueue(t, q, work.New(0))
	inv := start(t, newRunner(t, q, runner.Config{Concurrency: 2}, runner.Handle(work, held.handle)))
	held.await(t, 1)

	enqueue(t, q, work.New(1))
	held.await(t, 2)
	equal(t, "wakes while a slot was free", wakes.Load(), 1)
	enqueue(t, q, work.New(2))
	equal(t, "wakes once none was", wakes.Load(), 2)
	held.open()
	equal(t, "completed", inv.wait().Completed, 3)
}

func TestAJobThatArrivesAsAnInvocationGivesUpIsNotLeftForTheTick(t *testing.T) {
	t.Parallel()
	p, ran := newPlatform(t), make(chan int, 1)
	q := newQueue(t, queue.Config{Waker: p, MaxInvocations: 1})
	p.deploy(t, newRunner(t, q, runner.Config{}, runner.Handle(work, func(_ context.Context, n int) error { ran <- n; return nil })))
	// Each job is enqueued at another moment around the last exchange of the invocation before.
	for n := range 200 {
		enqueue(t, q, work.New(n))
		equal(t, "job run", receive(t, "the job to start", ran), n)
		time.Sleep(time.Duration(n%20) * 100 * time.Microsecond)
	}
}

func TestOneWakeCarriesABacklogThroughItsSuccessors(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	q := newQueue(t, queue.Config{Waker: p, MaxInvocations: 1})
	p.deploy(t, newRunner(t, q, runner.Config{Budget: brief, Concurrency: 1}, runner.Handle(work, taking(900*time.Millisecond))))
	enqueue(t, q, numbered(work, 3)...)
	awaitCompleted(t, q, 3)
	p.running.Wait()
	equal(t, "invocations", len(p.reports.all()), 3)
}

func TestAnInvocationThatCouldStartNothingWakesNoSuccessor(t *testing.T) {
	t.Parallel()
	wakes := new(wakeCounter)
	q, long := newQueue(t, queue.Config{Waker: wakes}), runner.Handle(work, succeed, runner.Timeout(10*time.Minute))
	run(t, newRunner(t, q, runner.Config{Budget: time.Hour}, long))
	enqueue(t, q, work.New(0))
	equal(t, "counts", run(t, newRunner(t, q, runner.Config{Budget: time.Minute}, long)).Counts, runner.Counts{})
	equal(t, "wakes", wakes.Load(), 1)
}

func TestALargeBacklogScalesOutToTheMaximumWhichCountsTicksToo(t *testing.T) {
	t.Parallel()
	for name, backlogOn := range map[string]int{"on the first queue": 0, "on the second queue": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, held := newPlatform(t), newGate()
			config, handler := queue.Config{Waker: p, MaxInvocations: 3}, runner.Handle(work, held.handle)
			queues := []*queue.Queue{newQueue(t, config), newQueue(t, config)}
			p.deploy(t, newRunner(t, queues[0], runner.Config{Concurrency: 1}, handler, runner.Serve(queues[1], handler)))

			enqueue(t, queues[backlogOn], numbered(work, 50)...)
			held.await(t, 3)
			enqueue(t, queues[1-backlogOn], work.New(0))
			for range 5 {
				equal(t, "a tick stops", run(t, p.runner).Stopped, runner.StopFleetFull)
			}
			equal(t, "jobs started", len(held.all()), 3)
			held.open()
			awaitCompleted(t, queues[backlogOn], 50)
			awaitCompleted(t, queues[1-backlogOn], 1)
		})
	}
}

func TestADeadInvocationGivesUpItsPlaceInTheFleet(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{MaxInvocations: 1}), newGate()
	enqueue(t, q, work.New(0))
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, held.handle)))
	held.await(t, 1)
	inv.kill()
	skip(t, q, time.Minute)
	equal(t, "counts", run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))).Counts, runner.Counts{Recovered: 1, Completed: 1})
}

func TestAnInvocationLingersOnlyForAJobThatIsAboutToBeDue(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	// If it waited out this linger, the test would give up on it.
	r := newRunner(t, q, runner.Config{Linger: time.Minute}, runner.Handle(work, succeed))
	equal(t, "an idle invocation stops", run(t, r).Stopped, runner.StopIdle)

	enqueue(t, q, work.New(0).Delay(500*time.Millisecond), work.New(1).ID("later").Delay(2*time.Minute))
	equal(t, "counts", run(t, r).Counts, runner.Counts{Completed: 1})
	expectJob(t, q, "later", job.Delayed, 0)
}

func TestAJobThatALingeringInvocationCannotFitGetsASuccessor(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	q := newQueue(t, queue.Config{Waker: p})
	p.deploy(t, newRunner(t, q, runner.Config{Budget: 20 * time.Second, Linger: 2 * time.Second}, runner.Handle(work, succeed)))
	enqueue(t, q, work.New(0).ID("soon").Delay(1500*time.Millisecond))
	p.running.Wait()
	expectJob(t, q, "soon", job.Completed, 1, job.EndCompleted)
}
