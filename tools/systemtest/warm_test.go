//go:build all

package systemtest

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// The invocations are spread over 17 days of the queue's clock, so that all which is kept for a time
// has reached its full size by the first measurement. It is not parallel: it measures the whole process.
func TestTenThousandWarmInvocationsStayLevel(t *testing.T) {
	const invocations, busyEvery = 10_000, 4
	const warmUp = 1500 * busyEvery // a queue keeps its last 1,440 busy minutes
	server := local.OwnRedis(t)
	admin := connect(t, server.URL)
	q := openQueue(t, server.URL, queue.Config{Waker: nobody{}, Retention: queue.Retention{FailedAge: 24 * time.Hour}})
	s := newSite(t, q, newLedger(t))
	s.deploy(outbox.Relay(s.ledger.Pool()), runner.Hooks{Cancelled: func(context.Context, job.Record) {}},
		runner.Schedule{Job: plain.New(work{Name: "hourly"}), Every: time.Hour})

	var warm map[string]int
	var total runner.Counts
	for i := range invocations {
		if i%busyEvery == 0 {
			check(t, (*store.Queue)(q).Skip(t.Context(), 10*time.Minute))
			s.enqueue(everydayJobs(i / busyEvery)...)
		}
		report := s.run()
		total.Completed, total.Failed = total.Completed+report.Completed, total.Failed+report.Failed
		if i+1 == warmUp {
			warm = measure(s, admin)
		}
	}
	if total.Completed < invocations/2 || total.Failed == 0 {
		t.Fatalf("too little work was done: %+v", total)
	}

	end := measure(s, admin)
	t.Logf("%d jobs completed and %d failed\nonce warm: %v\nat the end: %v", total.Completed, total.Failed, warm, end)
	for what, before := range warm {
		// A leak of one in a hundred invocations exceeds the allowance, and so does one of over 100 bytes in each.
		allowance := 20
		if what == "heap bytes" || what == "Redis's bytes" {
			allowance = 400_000
		}
		if end[what] > before+allowance {
			t.Errorf("%s grew from %d to %d", what, before, end[what])
		}
	}
}

// everydayJobs has new ids, tenants, priorities and keys each time.
func everydayJobs(n int) []job.Job {
	name := fmt.Sprint("warm ", n)
	jobs := []job.Job{named(plain, name).Tenant(name).Priority(n)}
	switch n % 5 {
	case 0:
		return append(jobs, named([]job.Kind[work]{entry, charge, mail}[n%3], name+" guarded"))
	case 1:
		return append(jobs, plain.New(work{Name: name + " failing", Fails: 2}).Attempts(2))
	case 2:
		return append(jobs, batch.New(items{Name: name, Count: 3}))
	case 3:
		debounced := plain.New(work{Name: name}).Debounce(name, time.Minute)
		return append(jobs, debounced, debounced)
	}
	return append(jobs, plain.New(work{Name: name}).Throttle(name, time.Hour))
}

func measure(s *site, admin redis.UniversalClient) map[string]int {
	t, ctx := s.t, s.t.Context()
	s.receiver.forget()
	runtime.GC()
	runtime.GC() // the first only retires what is in a sync.Pool
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	sizes := map[string]int{
		"goroutines":                   runtime.NumGoroutine(),
		"heap bytes":                   int(memory.HeapAlloc),
		"connections made to Redis":    infoNumber(t, admin, "total_connections_received"),
		"connections made to Postgres": int(s.ledger.Pool().Stat().NewConnsCount()),
		"Redis's keys":                 int(admin.DBSize(ctx).Val()),
	}
	for _, key := range store.Keys(s.queue.Name()) {
		length := map[string]string{"hash": "HLEN", "zset": "ZCARD"}[admin.Type(ctx, key).Val()]
		entries, err := admin.Do(ctx, length, key).Int()
		check(t, err)
		bytes, err := admin.MemoryUsage(ctx, key, 0).Result()
		check(t, err)
		sizes["entries in "+key] = entries
		sizes["Redis's bytes"] += int(bytes)
	}
	return sizes
}

// forget keeps the test's own counts out of a measurement of the heap.
func (r *receiver) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Effects, r.Keys = map[string]int{}, map[string]bool{}
	// Tries stays, since a job that is between two tries needs it, and it is small.
}
