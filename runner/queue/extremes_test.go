package queue_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestALimitIsRefusedOrElseStoredExactly(t *testing.T) {
	q := open(t)
	for _, limit := range []queue.Limit{{Concurrency: math.MaxInt64}, {Rate: math.MaxInt64}, {Rate: math.MaxInt32 + 1}, {Rate: 1, Per: math.MaxInt64}} {
		_, inConfig := queue.Open(local.RedisURL(t), queue.Config{TenantLimit: limit})
		_, inHandler := runner.New(q, runner.Config{}, runner.Handle(note, nil, runner.Limit(limit)))
		for _, err := range []error{inConfig, inHandler, q.SetLimit(t.Context(), queue.WholeQueue, limit)} {
			if _, ok := errors.AsType[*job.FieldError](err); !ok {
				t.Errorf("%+v got %v, want a refusal", limit, err)
			}
		}
	}

	must(t, q.SetLimit(t.Context(), queue.WholeQueue, queue.Limit{Concurrency: math.MaxInt32, Rate: math.MaxInt32, Per: job.MaxDelay}))
	enqueue(t, q, note.New("one"))
	ran := runOrder(t, q)
	stats, err := q.Stats(t.Context())
	want := []queue.StoredLimit{{Scope: queue.WholeQueue, Concurrency: math.MaxInt32, Rate: math.MaxInt32, PerMS: job.MaxDelay.Milliseconds()}}
	if must(t, err); !slices.Equal(stats.Limits, want) || len(ran) != 1 {
		t.Errorf("the limits are %+v, and %v ran", stats.Limits, ran)
	}
}

func TestTheLargestSettingsBreakNoScript(t *testing.T) {
	t.Parallel()
	q, err := queue.Open(local.RedisURL(t), queue.Config{Name: local.QueueName(t), MaxInvocations: math.MaxInt64, Retention: queue.Retention{
		Completed: math.MaxInt64, CompletedAge: math.MaxInt64, CompletedBytes: math.MaxInt64,
		Failed: math.MaxInt64, FailedAge: math.MaxInt64, FailedBytes: math.MaxInt64,
	}})
	must(t, err)
	defer q.Close()
	enqueue(t, q, note.New("").Attempts(math.MaxInt64))
	runOrder(t, q)
	runOrder(t, q)
	if got := counts(t, q); got != (queue.Counts{Completed: 1}) {
		t.Errorf("the counts are %+v, want the job kept", got)
	}
}

func TestJSONThatNestsTooDeeplyIsRefusedAndTheDeepestAllowedCanBeListed(t *testing.T) {
	const deep = job.Kind[json.RawMessage]("deep")
	nested := func(open, shut string, depth int) json.RawMessage {
		return json.RawMessage(strings.Repeat(open, depth) + `"]]\"["` + strings.Repeat(shut, depth))
	}
	q := open(t)
	for _, args := range []json.RawMessage{nested("[", "]", 10_000), nested(`{"a":`, "}", job.MaxDepth+1)} {
		if _, err := q.Enqueue(t.Context(), deep.New(args)); !errors.Is(err, job.ErrTooLarge) {
			t.Errorf("got %v, want a refusal", err)
		}
	}

	// The result is one deeper than the arguments.
	enqueue(t, q, deep.New(nested("[", "]", job.MaxDepth)), deep.New(nested("[", "]", job.MaxDepth-1)))
	r, err := runner.New(q, runner.Config{Budget: time.Minute, Logger: slog.New(slog.DiscardHandler)},
		runner.HandleResult(deep, func(_ context.Context, args json.RawMessage) ([]json.RawMessage, error) {
			return []json.RawMessage{args}, nil
		}))
	must(t, err)
	_, err = r.Run(t.Context())
	must(t, err)
	for _, state := range []job.State{job.Completed, job.Failed} {
		page, err := q.List(t.Context(), queue.Filter{State: state}, queue.Paging{})
		must(t, err)
		encoded, err := json.Marshal(page)
		if must(t, err); len(page.Jobs) != 1 || !json.Valid(encoded) {
			t.Errorf("%d jobs are %s, or their listing cannot be read", len(page.Jobs), state)
		}
	}
}

func TestARateLimitHoldsOverADistantRedis(t *testing.T) {
	const rate, jobs = 20, 80
	q, link := open(t), proxy.For(t, local.RedisURL(t))
	enqueue(t, q, slices.Repeat([]job.Job{note.New("").Attempts(1)}, jobs)...)
	far, err := queue.Open(link.URL, queue.Config{Name: q.Name()})
	must(t, err)
	defer far.Close()
	var mu sync.Mutex
	var starts []time.Time
	link.SetDelay(60 * time.Millisecond)
	runFleet(t, far, 3, jobs, func(context.Context, string) error {
		mu.Lock()
		defer mu.Unlock()
		// Late starts followed by prompt ones are what would crowd a window.
		starts = append(starts, time.Now())
		link.SetDelay([]time.Duration{5 * time.Millisecond, 60 * time.Millisecond}[(len(starts)-1)/rate%2])
		return nil
	}, runner.Limit(queue.Limit{Rate: rate}))

	if len(starts) != jobs {
		t.Fatalf("%d jobs started, want %d", len(starts), jobs)
	}
	for i := rate; i < jobs; i++ {
		if gap := starts[i].Sub(starts[i-rate]); gap < time.Second {
			t.Fatalf("starts %d to %d fell within %s", i-rate, i, gap)
		}
	}
}
