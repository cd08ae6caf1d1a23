package runner_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestEachHookGetsTheWholeRecordAsItIsStored(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, work.New(0).ID("killer"))
	for range 3 {
		dieHolding(t, q, 1)
	}
	enqueue(t, q, other.New(0).ID("good").Tenant("acme").Priority(3), other.New(1).ID("flaky").Backoff(job.Fixed(time.Hour)),
		other.New(2).ID("bad"), other.New(3).ID("unwanted"))
	check(t, q.Cancel(t.Context(), "unwanted"))

	var calls []string
	var records []job.Record
	hook := func(name string) func(context.Context, job.Record) {
		return func(_ context.Context, record job.Record) {
			calls, records = append(calls, name+" "+record.ID), append(records, record)
		}
	}
	r := newRunner(t, q, runner.Config{MaxStalls: 1}, runner.Handle(work, succeed),
		runner.HandleResult(other, func(_ context.Context, n int) (string, error) {
			return "done", []error{nil, errBroken, job.Permanent(errBroken)}[n]
		}),
		runner.Hooks{Completed: hook("completed"), Retried: hook("retried"), Failed: hook("failed"), Stalled: hook("stalled"), Cancelled: hook("cancelled")})
	equal(t, "counts", run(t, r).Counts, runner.Counts{Completed: 1, Retried: 1, Failed: 2, Stalled: 1, Recovered: 1})
	run(t, r)

	equal(t, "calls", slices.Sorted(slices.Values(calls)),
		[]string{"cancelled unwanted", "completed good", "failed bad", "failed killer", "retried flaky", "stalled killer"})
	for _, record := range records {
		equal(t, "the record of "+record.ID, record, get(t, q, record.ID))
	}
}

func TestHooksSeeEveryJobThatRetentionDropsThoughOneOfThemPanics(t *testing.T) {
	t.Parallel()
	q, exported := newQueue(t, queue.Config{Retention: queue.Retention{Completed: queue.KeepNone, Failed: queue.KeepNone}}), new(tape[string])
	enqueue(t, q, numbered(work, 300)...)
	check(t, q.Cancel(t.Context(), "work-7"))
	export := func(_ context.Context, record job.Record) { exported.add(string(record.Args)) }
	run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed),
		runner.Hooks{Completed: func(context.Context, job.Record) { panic("out of cheese") }}, runner.Hooks{Completed: export, Cancelled: export}))
	equal(t, "jobs exported", len(slices.Compact(slices.Sorted(slices.Values(exported.all())))), 300)
}

func TestASlowHookDoesNotCostARunningJobItsLock(t *testing.T) {
	t.Parallel()
	q, held, slow := newQueue(t, queue.Config{}), newGate(), newGate()
	defer held.open()
	enqueue(t, q, other.New(0).ID("long"))
	enqueue(t, q, numbered(work, 30)...)
	inv := start(t, newRunner(t, q, runner.Config{LockDuration: time.Second, Concurrency: 2},
		runner.Handle(other, held.handle), runner.Handle(work, taking(30*time.Millisecond)),
		runner.Hooks{Completed: func(context.Context, job.Record) { _ = slow.handle(t.Context(), 0) }}))
	slow.await(t, 1)
	outlastLock(t, time.Second, newRunner(t, q, runner.Config{}))
	slow.open()
	awaitCompleted(t, q, 30)
	check(t, q.Cancel(t.Context(), "long"))
	equal(t, "counts", inv.wait().Completed, 30)
	equal(t, "calls of the hook", len(slow.all()), 30)
}

func TestMiddlewareRunsAroundTheHandlerTheFirstOutermost(t *testing.T) {
	t.Parallel()
	q, steps := newQueue(t, queue.Config{}), new(tape[string])
	around := func(name string) runner.Middleware {
		return func(ctx context.Context, next func(context.Context) error) error {
			record, _ := runner.Current(ctx)
			steps.add(name + " before " + record.ID)
			defer steps.add(name + " after")
			return next(ctx)
		}
	}
	enqueue(t, q, numbered(work, 1)...)
	run(t, newRunner(t, q, runner.Config{}, around("outer"), runner.HandleResult(work, func(context.Context, int) (int, error) {
		steps.add("handler")
		return 7, nil
	}), around("inner")))
	equal(t, "steps", steps.all(), []string{"outer before work-0", "inner before work-0", "handler", "inner after", "outer after"})
	equal(t, "result", string(get(t, q, "work-0").Result), "7")
}

func TestHistorySaysWhenWhereAndHowEachAttemptEnded(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{Policy: job.Policy{Backoff: job.Fixed(time.Hour)}})
	enqueue(t, q, numbered(work, 1)...)
	invocations := []string{dieHolding(t, q, 1).id}
	for _, handler := range []func(context.Context, int) error{
		returning(errBroken), func(context.Context, int) error { panic("out of cheese") }, returning(job.Snooze(time.Hour)), taking(30 * time.Millisecond),
	} {
		invocations = append(invocations, run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, handler))).Invocation)
		skip(t, q, time.Hour)
	}

	record := expectJob(t, q, "work-0", job.Completed, 3, job.EndKilled, job.EndError, job.EndPanic, job.EndSnoozed, job.EndCompleted)
	for i, attempt := range record.History {
		equal(t, "invocation", attempt.Invocation, invocations[i])
		equal(t, "hours from the enqueue", attempt.StartedAt.Sub(record.EnqueuedAt).Round(time.Hour), time.Duration(max(i-1, 0))*time.Hour)
	}
	if record.History[1].Error != "broken" || record.History[4].DurationMS < 30 || record.Error != "" {
		t.Fatalf("record: %+v", record)
	}
}

func TestActivityShowsADeadInvocationAndNoIdleOne(t *testing.T) {
	t.Parallel()
	q := newQueue(t, queue.Config{})
	enqueue(t, q, numbered(work, 2)...)
	dead, r := dieHolding(t, q, 2), newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))
	rescuer := run(t, r)
	skip(t, q, time.Hour)
	run(t, r)

	activity, err := q.Activity(t.Context())
	check(t, err)
	for i := range activity.Invocations {
		activity.Invocations[i].StartedAt, activity.Invocations[i].UsedMS = time.Time{}, 0
	}
	equal(t, "invocations", activity.Invocations, []queue.Invocation{
		{ID: rescuer.Invocation, BudgetMS: ample.Milliseconds(), Stopped: "idle", Claimed: 2, Tally: queue.Tally{Completed: 2, Recovered: 2}},
		{ID: dead.id, BudgetMS: ample.Milliseconds(), Stopped: "died", Claimed: 2, Interrupted: []string{"work-0", "work-1"}},
	})
	if since := activity.Now.Sub(stats(t, q).LastInvocation); since > time.Minute {
		t.Fatalf("the last heartbeat is %s old", since)
	}
}

func TestLogLinesCarryTheJobItsKindItsAttemptAndTheRequest(t *testing.T) {
	t.Parallel()
	type line struct {
		Level, Kind, Error string
		Attempt            int
		Job                string `json:"job_id"`
		Request            string `json:"request_id"`
	}
	q, log := newQueue(t, queue.Config{}), new(bytes.Buffer)
	enqueue(t, q, work.New(0).ID("bad").Attempts(2).Backoff(job.Fixed(0)), other.New(0))
	inv := start(t, newRunner(t, q, runner.Config{Logger: slog.New(slog.NewJSONHandler(log, nil)), Linger: time.Second},
		runner.Handle(work, returning(errBroken)), runner.Handle(other, succeed)))
	inv.wait()

	var lines []line
	check(t, json.Unmarshal([]byte("["+strings.Join(strings.Split(strings.TrimSpace(log.String()), "\n"), ",")+"]"), &lines))
	equal(t, "lines", lines, []line{{"WARN", "work", "broken", 1, "bad", inv.id}, {"ERROR", "work", "broken", 2, "bad", inv.id}})
}

func TestLogsNeverCarryArguments(t *testing.T) {
	t.Parallel()
	type card struct {
		Holder  string
		PIN     int8
		Expires time.Time
	}
	q, log := newQueue(t, queue.Config{Policy: job.Policy{Attempts: 1}}), new(bytes.Buffer)
	for _, args := range []string{`{"Holder":"s3cret"}`, `{"Holder":"s3cret","PIN":1}`, `{"PIN":"s3cret"}`, `{"PIN":987654321}`, `{"Expires":"s3cret"}`} {
		enqueue(t, q, job.Kind[json.RawMessage]("card").New([]byte(args)))
	}
	run(t, newRunner(t, q, runner.Config{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))},
		runner.Handle(job.Kind[card]("card"), func(_ context.Context, c card) error { return []error{nil, errBroken}[c.PIN] })))
	if text := log.String(); strings.Count(text, "job_id") != 5 || strings.Contains(text, "s3cret") || strings.Contains(text, "987654321") {
		t.Fatalf("want five lines without arguments:\n%s", text)
	}
}

func TestARunningJobShowsItsInvocationAndItsProgress(t *testing.T) {
	t.Parallel()
	q, held := newQueue(t, queue.Config{}), newGate()
	enqueue(t, q, numbered(work, 1)...)
	inv := start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, func(ctx context.Context, n int) error {
		runner.Progress(ctx, 1, 10)
		runner.Progress(ctx, 3, 10)
		return held.handle(ctx, n)
	})))
	local.Eventually(t, "progress shows", func() bool { return get(t, q, "work-0").Progress == job.Progress{Done: 3, Total: 10} })
	equal(t, "invocation", get(t, q, "work-0").Invocation, inv.id)
	held.open()
	inv.wait()
}
