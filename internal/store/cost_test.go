package store_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// cost is the commands that scripts ran, and the bytes in their arguments and replies.
type cost struct{ commands, bytes int64 }

// withMeter has a script return its cost before its reply.
func withMeter(text string) string {
	return `local server, commands, bytes = redis, 0, 0
local function weigh(value)
  if type(value) == 'table' then
    for _, part in pairs(value) do weigh(part) end
  elseif type(value) == 'string' then
    bytes = bytes + #value
  end
  return value
end
local function metered(call)
  return function(...)
    commands = commands + 1
    weigh({ ... })
    return weigh(call(...))
  end
end
local redis = { call = metered(server.call), pcall = metered(server.pcall) }
local reply = (function()
` + text + `end)()
return { commands, bytes, reply }`
}

// metered returns a queue, and a function that says what some calls on it cost.
func metered(t *testing.T, config queue.Config) (*queue.Queue, func(act func()) cost) {
	var mu sync.Mutex
	var total cost
	q, plain := open(t, config)
	(*store.Queue)(q).Client().AddHook(interceptor(func(ctx context.Context, script string, cmd *redis.Cmd, _ func() error) error {
		reply, err := runAs(ctx, plain, redis.NewScript(withMeter(script)), cmd).Slice()
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			total = cost{total.commands + reply[0].(int64), total.bytes + reply[1].(int64)}
			cmd.SetVal(reply[2])
		}
		return err
	}))
	return q, func(act func()) cost {
		total = cost{}
		act()
		return total
	}
}

func enqueue(t *testing.T, q *queue.Queue, n int, each func(i int) job.Job) {
	t.Helper()
	jobs := make([]job.Job, n)
	for i := range jobs {
		jobs[i] = each(i)
	}
	_, err := q.Enqueue(t.Context(), jobs...)
	must(t, err)
}

func TestNoCallCostsMoreBesideManyOfWhatItDoesNotTouch(t *testing.T) {
	t.Parallel()
	const other = job.Kind[int]("other")
	name := func(i int) string { return fmt.Sprint("n", i) }
	jobs := func(each func(i int) job.Job) func(*testing.T, *queue.Queue, int) {
		return func(t *testing.T, q *queue.Queue, n int) { enqueue(t, q, n, each) }
	}
	for what, add := range map[string]func(t *testing.T, q *queue.Queue, n int){
		"kinds":         jobs(func(i int) job.Job { return job.Kind[int](name(i)).New(0) }),
		"tenants":       jobs(func(i int) job.Job { return other.New(0).Tenant(name(i)) }),
		"priorities":    jobs(func(i int) job.Job { return other.New(0).Priority(i) }),
		"debounce keys": jobs(func(i int) job.Job { return other.New(0).Debounce(name(i), time.Hour) }),
		"throttles":     jobs(func(i int) job.Job { return other.New(0).Throttle(name(i), time.Hour) }),
		"tenants' limits": func(t *testing.T, q *queue.Queue, n int) {
			for i := range n {
				must(t, q.SetLimit(t.Context(), queue.OfTenant(name(i)), queue.Limit{Concurrency: 2, Rate: 5}))
			}
		},
		"schedules": func(t *testing.T, q *queue.Queue, n int) {
			var schedules []runner.Option
			for i := range n {
				schedules = append(schedules, runner.Schedule{Name: name(i), Job: other.New(0), Cron: "0 0 29 2 *"})
			}
			r, err := runner.New(q, runner.Config{Budget: time.Minute, Linger: -1, Logger: slog.New(slog.DiscardHandler)}, schedules...)
			must(t, err)
			_, err = r.Run(t.Context())
			must(t, err)
		},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			// An invocation's last exchange looks into up to 20 lanes, so few is more than that.
			few, many := costsBeside(t, add, 30), costsBeside(t, add, 600)
			for call, want := range few {
				// A new minute adds an entry to the history.
				if got := many[call]; got.commands > want.commands+1 || got.bytes > want.bytes*11/10+200 {
					t.Errorf("%s costs %+v beside 30 %s, and %+v beside 600", call, want, what, got)
				}
			}
		})
	}
}

func costsBeside(t *testing.T, add func(*testing.T, *queue.Queue, int), n int) map[string]cost {
	q, measure := metered(t, queue.Config{Waker: nobody{}})
	ctx, costs := t.Context(), map[string]cost{}
	add(t, q, n)
	must(t, (*store.Queue)(q).Skip(ctx, time.Minute)) // the last wake no longer counts
	costs["an enqueue"] = measure(func() { enqueue(t, q, 2, func(i int) job.Job { return work.New(0).Tenant("own").ID(fmt.Sprint(i)) }) })
	costs["a limit"] = measure(func() { must(t, q.SetLimit(ctx, queue.OfTenant("own"), queue.Limit{Concurrency: 5})) })
	costs["a cancel and a look"] = measure(func() {
		_, err := q.Get(ctx, "1")
		must(t, errors.Join(err, q.Cancel(ctx, "1")))
	})
	costs["a claim and its settling"] = measure(func() { claimAndSettle(t, q, 1, store.Complete) })
	return costs
}

// claimAndSettle takes n jobs of the kind work in one exchange, and settles them in the next, each with a note of its own.
func claimAndSettle(t *testing.T, q *queue.Queue, n int, verdict store.Verdict) {
	t.Helper()
	e := &store.Exchange{Lock: store.NewCaller(), LockForMS: 600_000, Stopped: "idle", Want: store.Want{
		Kinds: []string{string(work)}, Access: []string{"yy"}, CostsUS: []int64{0}, Slots: n, Jobs: n, Bytes: store.ChunkBytes, LeaseMS: 1000,
	}}
	e.Lock.Call++
	reply, err := (*store.Queue)(q).Exchange(t.Context(), e)
	if must(t, err); len(reply.Claimed) != n {
		t.Fatalf("claimed %d jobs, want %d", len(reply.Claimed), n)
	}
	e.Lock.Call, e.Open, e.At, e.Want.Jobs = 2, true, reply.Now, 0
	for i := range reply.Claimed {
		note := store.Note{{Ending: job.EndError, Error: fmt.Sprint("error ", i)}}
		e.Settle = append(e.Settle, store.Outcome{Job: &reply.Claimed[i], Verdict: verdict, Note: note.Pack(), DelayMS: int64(i)})
	}
	_, err = (*store.Queue)(q).Exchange(t.Context(), e)
	must(t, err)
}

func TestCommandsGrowByTheBatchHoweverItsJobsDiffer(t *testing.T) {
	t.Parallel()
	for what, each := range map[string]func(i int) job.Job{
		"ids":           func(i int) job.Job { return work.New(i).ID(fmt.Sprint(i)) },
		"tenants":       func(i int) job.Job { return work.New(i).Tenant(fmt.Sprint(i)) },
		"priorities":    func(i int) job.Job { return work.New(i).Priority(i) },
		"delays":        func(i int) job.Job { return work.New(i).Delay(time.Duration(i+1) * time.Second) },
		"debounce keys": func(i int) job.Job { return work.New(i).Debounce(fmt.Sprint(i), 0) },
		"throttles":     func(i int) job.Job { return work.New(i).Throttle(fmt.Sprint(i), time.Hour) },
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			for _, limit := range []queue.Limit{{}, {Concurrency: 1, Rate: 1}} {
				for _, verdict := range []store.Verdict{store.Complete, store.TryAgain, store.Fail} {
					q, measure := metered(t, queue.Config{TenantLimit: limit})
					if got := measure(func() {
						enqueue(t, q, 500, each)
						must(t, (*store.Queue)(q).Skip(t.Context(), 10*time.Minute))
						claimAndSettle(t, q, 500, verdict)
					}); got.commands > 70 {
						t.Errorf("500 jobs that are %s, under the tenants' limit %+v, took %d commands", verdict, limit, got.commands)
					}
				}
			}
		})
	}
}
