package runner_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// finishing completes the kind work and fails the kind other, in order.
func finishing(t *testing.T, q *queue.Queue) *runner.Runner {
	return newRunner(t, q, runner.Config{Concurrency: 1}, runner.Handle(work, succeed), runner.Handle(other, returning(job.Permanent(errBroken))))
}

func TestRetentionKeepsTheNewestByCountAndCountsDroppedFailures(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{Retention: queue.Retention{Completed: 10, Failed: 5}})
	enqueue(t, q, append(numbered(work, 100), numbered(other, 30)...)...)
	equal(t, "failures kept", run(t, finishing(t, q)).Queues[0].FailedKept, 5)

	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: 10, Failed: 5})
	equal(t, "totals", stats(t, q).Totals, queue.Tally{Completed: 100, Failed: 30, Dropped: 25})
	expectJob(t, q, "work-90", job.Completed, 1, job.EndCompleted)
	_, err := q.Get(t.Context(), "work-89")
	expectError(t, err, queue.ErrNotFound)
}

func TestByDefaultCompletedJobsAreKeptForADayAndFailedOnesForTwoWeeks(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, work.New(0), other.New(0))
	r := finishing(t, q)
	run(t, r)
	for _, step := range []struct {
		hours int
		kept  queue.Counts
	}{{23, queue.Counts{Completed: 1, Failed: 1}}, {2, queue.Counts{Failed: 1}}, {13*24 - 2, queue.Counts{Failed: 1}}, {2, queue.Counts{}}} {
		skip(t, q, time.Duration(step.hours)*time.Hour)
		run(t, r)
		equal(t, "kept", stats(t, q).Counts, step.kept)
	}
	equal(t, "dropped", stats(t, q).Totals.Dropped, 1)
}

func TestCompletedJobsAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	const size = 10_000 // half in arguments and half in the result
	echo, q := job.Kind[string]("echo"), newQueue(t, queue.Config{Retention: queue.Retention{CompletedBytes: 10 * size}})
	for range 40 {
		enqueue(t, q, echo.New(strings.Repeat("x", size/2)))
	}
	run(t, newRunner(t, q, runner.Config{}, runner.HandleResult(echo, func(_ context.Context, s string) (string, error) { return s, nil })))
	if kept := stats(t, q).Counts.Completed; kept < 8 || kept > 10 {
		t.Fatalf("%d jobs are kept where 10 fit at most", kept)
	}
}

func TestAnIDStaysTakenForADayAfterRetentionDropsItsJob(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{Retention: queue.Retention{Completed: queue.KeepNone}})
	r, j := finishing(t, q), work.New(0).ID("once")
	for _, duplicate := range []bool{false, true, false} {
		equal(t, "duplicate", enqueue(t, q, j)[0].Duplicate, duplicate)
		run(t, r)
		equal(t, "kept", stats(t, q).Counts, queue.Counts{})
		skip(t, q, 13*time.Hour)
		run(t, r)
	}
}

func TestJobsThatRetentionDropsAreNotCountedAgainAsCompleted(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{Retention: queue.Retention{Completed: queue.KeepNone}})
	r := finishing(t, q)
	enqueue(t, q, numbered(work, 3000)...)
	run(t, r)
	activity, err := q.Activity(t.Context())
	check(t, err)
	equal(t, "totals", stats(t, q).Totals, queue.Tally{Completed: 3000})
	equal(t, "the invocation's count", activity.Invocations[0].Completed, 3000)
}
