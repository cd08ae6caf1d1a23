package runner_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// The tests of overload are not parallel: an invocation that gets no processor for its whole reserve cannot settle.

// runs counts how often each numbered job ran to its end.
type runs []atomic.Int32

func (r runs) expectOnceEach(t *testing.T) {
	t.Helper()
	for n := range r {
		if got := r[n].Load(); got != 1 {
			t.Fatalf("job %d ran %d times", n, got)
		}
	}
}

func TestJobsWhoseOutcomesDifferRunOnceAndNoneIsLeftActive(t *testing.T) {
	for name, c := range map[string]struct {
		jobs    int
		outcome func(n int) (string, error)
	}{
		"results":       {30_000, func(n int) (string, error) { return strconv.Itoa(n), nil }},
		"large results": {250, func(n int) (string, error) { return strings.Repeat("x", job.MaxResultBytes-2-n), nil }},
		"errors":        {20_000, func(n int) (string, error) { return "", job.Permanent(errors.New(strings.Repeat("x", n%2000))) }},
		"delays":        {20_000, func(n int) (string, error) { return "", job.Snooze(time.Hour + time.Duration(n)*time.Second) }},
	} {
		t.Run(name, func(t *testing.T) {
			q, ran := newQueue(t, queue.Config{}), make(runs, c.jobs)
			enqueue(t, q, numbered(work, c.jobs)...)
			r := newRunner(t, q, runner.Config{Budget: time.Second}, runner.HandleResult(work, func(_ context.Context, n int) (string, error) {
				ran[n].Add(1)
				return c.outcome(n)
			}))
			for more := true; more; {
				more = run(t, r).More
				equal(t, "active", stats(t, q).Counts.Active, 0)
			}
			ran.expectOnceEach(t)
		})
	}
}

func TestManyQueuesOnADistantRedisAreAllServedAndSettled(t *testing.T) {
	const queues, each = 80, 30
	link := proxy.For(t, local.RedisURL(t))
	client, err := queue.Connect(link.URL)
	check(t, err)
	defer client.Close()

	ran := make(runs, queues*each)
	handler := runner.Handle(work, func(ctx context.Context, n int) error {
		err := taking(30*time.Millisecond)(ctx, n)
		if err == nil {
			ran[n].Add(1)
		}
		return err
	})
	var all []*queue.Queue
	options, jobs := []runner.Option{handler}, numbered(work, queues*each)
	for i := range queues {
		q, err := queue.New(client, queue.Config{Name: local.QueueName(t)})
		check(t, err)
		enqueue(t, q, jobs[i*each:][:each]...)
		if all = append(all, q); i > 0 {
			options = append(options, runner.Serve(q, handler))
		}
	}
	r := newRunner(t, all[0], runner.Config{Budget: 3 * time.Second}, options...)

	for waiting := queues * each; waiting > 0; {
		link.SetDelay(5 * time.Millisecond)
		report := run(t, r)
		link.SetDelay(0)
		waiting = 0
		for _, q := range all {
			counts := stats(t, q).Counts
			if waiting += counts.Waiting; counts.Active > 0 || counts.Completed == 0 {
				t.Fatalf("a queue was left with %+v", counts)
			}
		}
		equal(t, fmt.Sprint("more, with ", waiting, " waiting"), report.More, waiting > 0)
	}
	ran.expectOnceEach(t)
}
