package idempotency_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/diff"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/internal/crash"
	"github.com/stintjobs/stint/runner/job"
)

func requeued(context.Context, string, job.Job) error { return nil }

func (f *fixture) resolve(answer idempotency.Answer, requeue idempotency.Requeue) error {
	return f.Resolve(f.Context(), "reminder", "1", answer, requeue)
}

func (f *fixture) wantIs(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got %v, want %v", err, want)
	}
}

func (f *fixture) waitOut(err error) {
	f.Helper()
	early, ok := errors.AsType[*idempotency.TooEarlyError](err)
	if !ok {
		f.Fatalf("got %v, want a time to wait", err)
	}
	f.skipAhead(early.Wait)
}

func TestResolveAsHappened(t *testing.T) {
	f := setup(t)
	f.wantIs(f.resolve(idempotency.Happened, nil), idempotency.ErrNotFound)
	f.kill(crash.AfterEffect, (*fixture).atMostOnce, reminder("1"))
	f.waitOut(f.resolve(idempotency.Happened, nil))
	f.ok(f.resolve(idempotency.Happened, nil))
	f.ok(f.resolve(idempotency.Happened, nil))
	f.wantIs(f.resolve(idempotency.NotHappened, requeued), idempotency.ErrSettled)
	f.wantOutcome(outcome{Replayed: true})(f.atMostOnce(f.job(), reminder("1"), f.send))
	f.want(1, 1)
}

func TestResolveAsNotHappened(t *testing.T) {
	f := setup(t)
	f.kill(crash.AfterMark, (*fixture).atMostOnce, reminder("1"))
	f.skipAhead(time.Minute)
	f.waitOut(f.resolve(idempotency.NotHappened, requeued))
	if f.resolve(idempotency.NotHappened, nil) == nil || f.resolve(idempotency.Unknown, requeued) == nil {
		t.Fatal("a verdict without a way to requeue, or without an answer, was accepted")
	}

	f.wantIs(f.resolve(idempotency.NotHappened, func(context.Context, string, job.Job) error { return errProvider }), errProvider)
	f.wantState("1", idempotency.StateInDoubt)

	f.ok(f.resolve(idempotency.NotHappened, requeued))
	f.wantState("1", idempotency.StateRetrying)
	f.skipAhead(16 * time.Minute) // The job was lost.
	f.wantState("1", idempotency.StateInDoubt)

	f.ok(f.resolve(idempotency.NotHappened, func(_ context.Context, queue string, j job.Job) error {
		got, err := j.Spec()
		want := job.Spec{ID: "job-1", Kind: "remind", Args: json.RawMessage(`{"id":7}`), Priority: 3, Tenant: "acme"}
		if d := diff.Of(want, got); d != "" || queue != "mail" {
			t.Errorf("queue %q: %s", queue, d)
		}
		f.wantOutcome(sent)(f.atMostOnce(f.job(), reminder("1"), f.send)) // It runs before Resolve has returned.
		return err
	}))
	f.wantState("1", idempotency.StateDone)
	f.want(1, 1)
}

func TestClearedRefusalOutsideAJobLeavesNoRow(t *testing.T) {
	f := setup(t)
	f.wantErr(idempotency.ErrRefused, fatal)(f.keyed(f.Context(), reminder("1"), failWith(idempotency.Refused(errProvider))))
	f.wantIs(f.resolve(idempotency.Happened, nil), idempotency.ErrSettled)
	f.ok(f.resolve(idempotency.NotHappened, nil))
	_, err := f.Effect(f.Context(), "reminder", "1")
	f.wantIs(err, idempotency.ErrNotFound)
}

func (f *fixture) pages(q idempotency.Query) (keys []string) {
	for {
		page, err := f.Effects(f.Context(), q)
		f.ok(err)
		var onPage string
		for _, e := range page.Effects {
			onPage += e.Key
		}
		if keys, q.Cursor = append(keys, onPage), page.Next; page.Next == "" {
			return keys
		}
	}
}

func TestEffectsArePagedByCountAndByBytes(t *testing.T) {
	f := setup(t)
	large := newJob("job-1")
	large.record.Args = json.RawMessage(strconv.Quote(strings.Repeat("x", job.MaxArgsBytes-2)))
	for i := range 6 {
		f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.in(large), bare(strconv.Itoa(i)), failWith(errProvider)))
	}
	f.wantOutcome(sent)(f.atMostOnce(f.job(), bare("6"), f.send))
	for q, want := range map[idempotency.Query][]string{
		{State: idempotency.StateInDoubt, Limit: 3}: {"012", "345"},
		{State: idempotency.StateInDoubt}:           {"0123", "45"},
		{State: idempotency.StateRefused}:           {""},
		{Limit: 3}:                                  {"012", "345", "6"},
	} {
		if got := f.pages(q); !slices.Equal(got, want) {
			t.Errorf("%+v: got %q, want %q", q, got, want)
		}
	}
	if n, err := f.CountInDoubt(f.Context()); n != 6 || err != nil {
		t.Errorf("counted %d: %v", n, err)
	}
	for _, q := range []idempotency.Query{{State: "lost"}, {Limit: -1}, {Limit: 1001}, {Cursor: "!"}, {Cursor: "AAAA"}} {
		_, err := f.Effects(f.Context(), q)
		f.wantIs(err, idempotency.ErrBadQuery)
	}
}

func TestEffectAsJSON(t *testing.T) {
	f := setup(t)
	f.wantErr(idempotency.ErrInDoubt, fatal)(f.atMostOnce(f.job(), reminder("1"), failWith(errProvider)))
	e, err := f.Effect(f.Context(), "reminder", "1")
	f.ok(err)
	e.StartedAt, e.GoneAt = time.Time{}, time.Time{}
	got, err := json.Marshal(e)
	f.ok(err)
	const want = `{"operation":"reminder","key":"1","guard":"at-most-once","state":"in-doubt",` +
		`"started_at":"0001-01-01T00:00:00Z","gone_at":"0001-01-01T00:00:00Z","marked":{"marks":1},"error":"the provider said no",` +
		`"queue":"mail","job_id":"job-1","kind":"remind","args":{"id":7},"invocation":"request-1"}`
	if string(got) != want {
		t.Fatalf("got %s", got)
	}
}

func TestPruneTakesOldSettledRowsInChunks(t *testing.T) {
	f := setup(t)
	f.kill(crash.AfterMark, (*fixture).atMostOnce, bare("in doubt"))
	f.exec(`INSERT INTO stint_effects (operation, key, guard, state, token, started_at, lease_until, gone_at, doubt_at, settled_at)
		SELECT 'old', n, 'keyed', 'done', n, now(), now(), now(), now(), now() FROM generate_series(1, 5010) AS n`)
	f.skipAhead(2 * 24 * time.Hour)
	f.wantOutcome(sent)(f.keyed(f.job(), bare("recent"), f.send))
	f.skipAhead(29 * 24 * time.Hour)
	for _, want := range []int{12, 2, 2} {
		f.ok(f.Prune(f.Context()))
		if got := f.count("stint_effects"); got != want {
			t.Fatalf("%d rows are left, want %d", got, want)
		}
	}
}
