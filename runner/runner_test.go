package runner_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestNewNamesWhatIsWrongWithItsArguments(t *testing.T) {
	t.Parallel()
	q, handler := newQueue(t, queue.Config{}), runner.Handle(work, succeed)
	for want, c := range map[string]struct {
		config runner.Config
		option runner.Option
	}{
		"cannot be negative":    {runner.Config{Concurrency: -1}, handler},
		"too short to renew":    {runner.Config{LockDuration: 15}, handler},
		"an option is nil":      {},
		"already has one":       {option: runner.Options(handler, handler)},
		"kind: is missing":      {option: runner.Handle("", succeed)},
		"attempts: is negative": {option: runner.Handle(work, succeed, runner.Attempts(-1))},
		"is served twice":       {option: runner.Serve(q)},
	} {
		if _, err := runner.New(q, c.config, c.option); err == nil {
			t.Errorf("no error; want %q", want)
		} else {
			contains(t, err.Error(), want)
		}
	}
}

func TestCheckNamesTheFieldThatNoHandlerWouldAccept(t *testing.T) {
	t.Parallel()
	type order struct {
		Amount int `json:"amount"`
	}
	q := newQueue(t, queue.Config{})
	r := newRunner(t, q, runner.Config{}, runner.Handle(job.Kind[order]("order"), new(tape[order]).handle))
	loose := job.Kind[json.RawMessage]("order")

	check(t, r.Check(q.Name(), loose.New([]byte(`{"amount":1}`))))
	for field, j := range map[string]job.Job{
		"kind": work.New(1), "args": loose.New([]byte(`[]`)),
		"args.amount": loose.New([]byte(`{"amount":"1"}`)), "args.amuont": loose.New([]byte(`{"amuont":1}`)),
	} {
		err := r.Check(q.Name(), j)
		if wrong, ok := errors.AsType[*job.FieldError](err); !ok || wrong.Field != field {
			t.Errorf("got %v; want an error about %s", err, field)
		}
	}
	if err := r.Check("elsewhere", work.New(1)); !errors.Is(err, runner.ErrUnknownQueue) {
		t.Errorf("another queue: %v", err)
	}
}

func TestTwentyHandlersRunAtOnceByDefault(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 50)...)
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, held.handle)))
	held.await(t, 20)
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Active: 20, Waiting: 30})
	held.open()
	equal(t, "completed", inv.wait().Completed, 50)
}

func TestQueuesAreServedInTurn(t *testing.T) {
	t.Parallel()
	first, second, ran := newQueue(t, queue.Config{}), newQueue(t, queue.Config{}), new(tape[string])
	enqueue(t, first, numbered(work, 30)...)
	enqueue(t, second, numbered(work, 30)...)
	handler := runner.Handle(work, func(ctx context.Context, _ int) error {
		record, _ := runner.Current(ctx)
		ran.add(record.Queue)
		time.Sleep(20 * time.Millisecond)
		return nil
	})
	report := run(t, newRunner(t, first, runner.Config{Concurrency: 1}, handler, runner.Serve(second, handler)))

	for i, q := range []*queue.Queue{first, second} {
		if part := report.Queues[i]; part.Queue != q.Name() || part.Completed != 30 {
			t.Errorf("queue %d's report: %+v", i, part)
		}
		if share := len(slices.DeleteFunc(ran.all()[:30], func(name string) bool { return name != q.Name() })); share < 7 {
			t.Errorf("queue %d had %d of the first 30 turns", i, share)
		}
	}
}

func TestCancellingRunStopsClaimingAndSettlesWhatIsRunning(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 5)...)
	inv := start(t, newRunner(t, q, runner.Config{Concurrency: 2, StopGrace: ample}, runner.Handle(work, held.handle)))
	held.await(t, 2)
	inv.cancel(nil)
	held.open()

	report := inv.wait()
	if report.Counts != (runner.Counts{Completed: 2}) || report.Stopped != runner.StopSignal || !report.More {
		t.Fatalf("report: %+v", report)
	}
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: 2, Waiting: 3})
}

func TestAJobThatOutlastsTheGraceOfAStopGoesBackFree(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 1)...)
	inv := start(t, newRunner(t, q, runner.Config{StopGrace: 10 * time.Millisecond}, runner.Handle(work, held.handle)))
	held.await(t, 1)
	inv.cancel(nil)
	equal(t, "counts", inv.wait().Counts, runner.Counts{Returned: 1})
	contains(t, expectJob(t, q, "work-0", job.Waiting, 0, job.EndCutOff).History[0].Error, "told to stop")
}

func TestCancellingAnActiveJobCancelsOnlyItsHandler(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 2)...)
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, held.handle)))
	held.await(t, 2)
	check(t, q.Cancel(t.Context(), "work-1"))
	awaitState(t, q, "work-1", job.Cancelled)
	held.open()
	equal(t, "counts", inv.wait().Counts, runner.Counts{Completed: 1, Cancelled: 1})
}

func awaitState(t *testing.T, q *queue.Queue, id string, state job.State) {
	t.Helper()
	local.Eventually(t, id+" is "+string(state), func() bool { return get(t, q, id).State == state })
}

func TestFinishedWorkIsSettledWhileItsBatchStillRuns(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, other.New(0), work.New(0).ID("quick"))
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Handle(other, held.handle), runner.Handle(work, succeed)))
	awaitState(t, q, "quick", job.Completed)
	held.open()
	equal(t, "counts", inv.wait().Counts, runner.Counts{Completed: 2})
}

func TestAFailedDutyIsReportedAndJobsStillRun(t *testing.T) {
	t.Parallel()
	q, errAfter := newQueue(t, queue.Config{}), errors.New("after")
	var told runner.Report
	report, err := start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed),
		runner.BeforeFunc(func(ctx context.Context, queues []*queue.Queue) error {
			_, err := queues[0].Enqueue(ctx, work.New(0))
			return errors.Join(err, errBroken)
		}),
		runner.AfterFunc(func(_ context.Context, report runner.Report) error {
			told = report
			return errAfter
		}))).result()
	if !errors.Is(err, errBroken) || !errors.Is(err, errAfter) || report.Completed != 1 {
		t.Fatalf("completed %d: %v", report.Completed, err)
	}
	equal(t, "the report that the duty got", told, report)
}
