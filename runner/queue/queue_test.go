package queue_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestMain(m *testing.M) { local.Main(m) }

var note = job.Kind[string]("note")

func open(t *testing.T) *queue.Queue {
	t.Helper()
	t.Parallel()
	q, err := queue.Open(local.RedisURL(t), queue.Config{Name: local.QueueName(t)})
	must(t, err)
	t.Cleanup(func() { _ = q.Close() })
	return q
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func enqueue(t *testing.T, q *queue.Queue, jobs ...job.Job) []queue.Receipt {
	t.Helper()
	receipts, err := q.Enqueue(t.Context(), jobs...)
	must(t, err)
	return receipts
}

func counts(t *testing.T, q *queue.Queue) queue.Counts {
	t.Helper()
	stats, err := q.Stats(t.Context())
	must(t, err)
	return stats.Counts
}

func TestADeletedIDIsFreeAndATakenOneIsADuplicate(t *testing.T) {
	q := open(t)
	x := note.New("").ID("X").Delay(time.Hour)
	enqueue(t, q, x)
	must(t, q.Delete(t.Context(), "X"))
	if got := enqueue(t, q, x, x); got[0].Duplicate || !got[1].Duplicate || !enqueue(t, q, x)[0].Duplicate {
		t.Errorf("got %v, want the second add accepted and later ones duplicates", got)
	}
	if got := counts(t, q); got != (queue.Counts{Delayed: 1}) {
		t.Errorf("the counts are %+v", got)
	}
}

func TestNumericIDsDoNotCollideWithGeneratedOnes(t *testing.T) {
	q := open(t)
	enqueue(t, q, note.New("").ID("2"), note.New("").ID("007"))
	for range 8 {
		generated := enqueue(t, q, note.New(""))[0].ID
		if !enqueue(t, q, note.New("").ID(generated))[0].Duplicate {
			t.Errorf("the generated id %s was not taken", generated)
		}
	}
	if got := counts(t, q).Waiting; got != 10 {
		t.Errorf("%d jobs wait, want 10", got)
	}
}

func TestARecordHoldsWhatWasEnqueued(t *testing.T) {
	q := open(t)
	at := time.Now().Add(time.Hour).Truncate(time.Millisecond)
	backoff := job.Exponential(time.Second, time.Minute)
	enqueue(t, q, note.New("a\x00b").ID("é/ {x}").At(at).Priority(-7).Tenant("acme").Attempts(3).Backoff(backoff))
	r, err := q.Get(t.Context(), "é/ {x}")
	must(t, err)
	if r.State != job.Delayed || string(r.Args) != `"a\u0000b"` || !r.DueAt.Equal(at) || r.Priority != -7 || r.Tenant != "acme" ||
		r.Attempts != 3 || r.Backoff != backoff || time.Since(r.EnqueuedAt).Abs() > time.Minute {
		t.Errorf("got %+v", r)
	}
}

func TestOneBadJobStopsTheWholeEnqueueAndIsNamed(t *testing.T) {
	q := open(t)
	for want, bad := range map[string]job.Job{
		"args: too large":             note.New(strings.Repeat("x", job.MaxArgsBytes)),
		"id: too large":               note.New("").ID(strings.Repeat("x", 257)),
		"delay: is over the limit":    note.New("").Delay(11 * 365 * 24 * time.Hour),
		"tenant: holds a control":     note.New("").Tenant("a\x00b"),
		"args: cannot be encoded":     job.Kind[func()]("note").New(func() {}),
		"debounce.key: is empty":      note.New("").Debounce("", 0),
		"throttle.window: is missing": note.New("").Throttle("k", 0),
	} {
		_, err := q.Enqueue(t.Context(), append(slices.Repeat([]job.Job{note.New("")}, 1500), bad)...)
		if _, ok := errors.AsType[*job.FieldError](err); !ok || !strings.Contains(err.Error(), "job 1501 of 1501: "+want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if got := counts(t, q); got != (queue.Counts{}) {
		t.Errorf("the counts are %+v", got)
	}
}

func TestConcurrentEnqueuesEachGetTheirOwnReceipts(t *testing.T) {
	q := open(t)
	var callers sync.WaitGroup
	for caller := range 40 {
		callers.Go(func() {
			for i := range 25 {
				j := note.New("").ID(fmt.Sprint(caller, "-", i))
				got, err := q.Enqueue(t.Context(), j, note.New(""), j)
				if err != nil || got[0].Duplicate || got[1].Duplicate || got[2] != (queue.Receipt{ID: got[0].ID, Duplicate: true}) {
					t.Errorf("got %v, %v", got, err)
				}
			}
		})
	}
	callers.Wait()
	if got := counts(t, q).Waiting; got != 2000 {
		t.Errorf("%d jobs wait, want 2000", got)
	}
}

func TestListingPagesThroughEveryJobOnceWhileOthersAreCancelled(t *testing.T) {
	q := open(t)
	var want []string
	for _, r := range enqueue(t, q, slices.Repeat([]job.Job{note.New("")}, 2345)...) {
		want = append(want, r.ID)
	}
	enqueue(t, q, job.Kind[int]("other").New(1))
	list := func(state job.State, between func(queue.Page)) (ids []string) {
		for paging := (queue.Paging{Limit: 130}); ; {
			page, err := q.List(t.Context(), queue.Filter{State: state, Kind: "note"}, paging)
			must(t, err)
			for _, r := range page.Jobs {
				ids = append(ids, r.ID)
			}
			if paging.Cursor = page.Next; page.Next == "" {
				return ids
			}
			between(page)
		}
	}

	if got := list(job.Waiting, func(p queue.Page) { must(t, q.Delete(t.Context(), p.Jobs[125].ID)) }); !slices.Equal(got, want) {
		t.Errorf("listed %d waiting jobs, want all %d in order", len(got), len(want))
	}
	want = list(job.Waiting, func(queue.Page) {})
	slices.Reverse(want)
	n, err := q.CancelAll(t.Context(), queue.Filter{State: job.Waiting, Kind: "note"})
	must(t, err)
	if got := list(job.Cancelled, func(p queue.Page) { must(t, q.Retry(t.Context(), p.Jobs[125].ID)) }); n != len(want) || !slices.Equal(got, want) {
		t.Errorf("cancelled %d and listed %d, want all %d, newest first", n, len(got), len(want))
	}
}

func TestBadFiltersAndStatesAreNamed(t *testing.T) {
	q, ctx := open(t), t.Context()
	enqueue(t, q, note.New("").ID("x"))
	_, badState := q.List(ctx, queue.Filter{State: "done"}, queue.Paging{})
	_, badCursor := q.List(ctx, queue.Filter{State: job.Waiting}, queue.Paging{Cursor: "!"})
	_, badBulk := q.RetryAll(ctx, queue.Filter{State: job.Completed})
	_, noParent := q.Children(ctx, "y", queue.LiveChildren, queue.Paging{})
	for want, errs := range map[error][]error{
		queue.ErrBadFilter:  {badState, badCursor, badBulk, q.Pause(ctx, "everything"), q.Pause(ctx, queue.EachTenant)},
		queue.ErrWrongState: {q.Retry(ctx, "x"), q.RunNow(ctx, "x")},
		queue.ErrNotFound:   {q.Cancel(ctx, "y"), q.Delete(ctx, ""), noParent},
	} {
		for i, err := range errs {
			if !errors.Is(err, want) {
				t.Errorf("case %d: got %v, want %v", i, err, want)
			}
		}
	}
}

func TestRunAgainLeavesExactlyOneJobWaiting(t *testing.T) {
	q, j := open(t), note.New("").ID("x")
	for _, before := range []func() error{
		func() error { return nil }, func() error { return nil },
		func() error { return q.Cancel(t.Context(), "x") }, func() error { return q.Delete(t.Context(), "x") },
	} {
		must(t, errors.Join(before(), q.RunAgain(t.Context(), j)))
		if got := counts(t, q); got != (queue.Counts{Waiting: 1}) {
			t.Errorf("the counts are %+v", got)
		}
	}
}

func TestABadURLIsRefusedWithoutShowingItsPassword(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"redis://:hunter2%zz@localhost", "redis://:hun/ter2@localhost", "redis://:12/hunter2@localhost", "redis://:12?hunter2@localhost",
		"redis://:12#hunter2@localhost", "http://:hunter2@localhost", "hunter2@localhost:6379", "redis://:hunter2@localhost/x", "redis://me:a@b/hunter2@localhost", "",
	} {
		if _, err := queue.Open(url, queue.Config{}); err == nil || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}
