package runner_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
	"github.com/stintjobs/stint/fanout"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func clientOf(q *queue.Queue) redis.UniversalClient { return (*store.Queue)(q).Client() }

func keyOf(q *queue.Queue, name string) string { return "stint:{" + q.Name() + "}:" + name }

func expectError(t *testing.T, err, want error, says ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v; want %v", err, want)
	}
	contains(t, err.Error(), says...)
}

// proxied returns one queue twice: reached directly, and through a proxy. Its scripts are loaded.
func proxied(t *testing.T) (direct, far *queue.Queue, link *proxy.Proxy) {
	t.Helper()
	direct, link = newQueue(t, queue.Config{}), proxy.For(t, local.RedisURL(t))
	far = openQueue(t, link.URL, queue.Config{Name: direct.Name()})
	check(t, direct.Delete(t.Context(), enqueue(t, far, work.New(0))[0].ID))
	run(t, newRunner(t, far, runner.Config{}))
	return direct, far, link
}

func TestAnEnqueueAndAClaimWhoseRepliesAreCutHappenOnce(t *testing.T) {
	t.Parallel()
	q, far, link := proxied(t)
	cut := link.CutReplyTo("firstBody")
	receipts := enqueue(t, far, work.New(0).ID("named"), work.New(1))
	receive(t, "the enqueue's reply to be cut", cut)
	equal(t, "duplicates", []bool{receipts[0].Duplicate, receipts[1].Duplicate}, []bool{false, false})

	ran := new(tape[int])
	cut = link.CutReplyTo("lockFor")
	report := run(t, newRunner(t, far, runner.Config{Concurrency: 1}, runner.Handle(work, ran.handle)))
	receive(t, "the claim's reply to be cut", cut)
	equal(t, "the report's counts", report.Counts, runner.Counts{Completed: 2})
	equal(t, "jobs run", ran.all(), upTo(2))
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: 2})
}

func TestAParentCountsAChildOnceThoughTheReplyToItsCompletionIsCut(t *testing.T) {
	t.Parallel()
	q, far, link := proxied(t)
	enqueue(t, q, work.New(0).ID("parent"))
	cuts, counted := make(chan (<-chan struct{}), 1), new(tape[[]int])
	report := run(t, newRunner(t, far, runner.Config{Concurrency: 1},
		fanout.From(work, fanout.Slice(func(context.Context, int) ([]job.Job, error) {
			return []job.Job{other.New(0), other.New(1), other.New(2)}, nil
		}),
			func(_ context.Context, _ int, children *fanout.Children) error {
				counted.add([]int{children.Made, children.Completed})
				return nil
			}),
		runner.HandleResult(other, func(_ context.Context, n int) (string, error) {
			if n == 0 {
				cuts <- link.CutReplyTo("a child's result")
			}
			return "a child's result", nil
		})))
	receive(t, "the reply to be cut", receive(t, "the first child", cuts))
	equal(t, "children made and completed", counted.all(), [][]int{{3, 3}})
	equal(t, "completed", report.Completed, 4)
}

func TestRunReturnsOnTimeWhenRedisIsSlow(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*proxy.Proxy) (redis.UniversalClient, error){
		"stint's client": func(link *proxy.Proxy) (redis.UniversalClient, error) { return queue.Connect(link.URL) },
		"a caller's client": func(link *proxy.Proxy) (redis.UniversalClient, error) {
			return redis.NewClient(&redis.Options{Addr: link.Addr, ReadTimeout: time.Hour}), nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := proxy.For(t, local.RedisURL(t))
			client, err := connect(link)
			check(t, err)
			defer client.Close()
			q, err := queue.New(client, queue.Config{Name: local.QueueName(t)})
			check(t, err)
			r := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))
			run(t, r)

			link.SetDelay(5 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			report, err := r.Run(ctx)
			expectError(t, err, queue.ErrUnavailable)
			// A busy machine may add a little. The client's own timeout would have added seconds.
			if report.UsedMS > 2000 || report.Stopped != runner.StopError {
				t.Fatalf("report: %+v", report)
			}
		})
	}
}

func TestAHandlerIsCancelledWhileItsLockLastsIfRenewalFails(t *testing.T) {
	t.Parallel()
	q, far, link := proxied(t)
	enqueue(t, q, numbered(work, 1)...)
	causes := make(chan error, 1)
	inv := start(t, newRunner(t, far, runner.Config{LockDuration: 4 * time.Second}, runner.Handle(work, func(ctx context.Context, _ int) error {
		link.BlackHole()
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	})))
	expectError(t, receive(t, "the handler to be cancelled", causes), runner.ErrLockLost)
	equal(t, "live locks", stats(t, q).Invocations, 1)
	_, err := inv.result()
	expectError(t, err, queue.ErrUnavailable)
	expectError(t, err, runner.ErrLockLost)

	skip(t, q, time.Minute)
	run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed)))
	expectJob(t, q, "work-0", job.Completed, 1, job.EndKilled, job.EndCompleted)
}

func TestAnOutageShorterThanTheLockCostsNothing(t *testing.T) {
	t.Parallel()
	q, far, link := proxied(t)
	enqueue(t, q, numbered(work, 1)...)
	held := newGate()
	inv := start(t, newRunner(t, far, runner.Config{}, runner.Handle(work, held.handle)))
	held.await(t, 1)
	link.Refuse()
	held.open()
	time.Sleep(500 * time.Millisecond) // the outage
	check(t, link.Heal())
	equal(t, "counts", inv.wait().Counts, runner.Counts{Completed: 1})
}

func TestAReadOnlyRedisIsAClearErrorAndWorkGoesOnAfterIt(t *testing.T) {
	t.Parallel()
	q := openQueue(t, local.OwnRedis(t).URL, queue.Config{})
	enqueue(t, q, numbered(work, 3)...)
	r := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))

	// A replica of something that never answers keeps its data.
	master := proxy.For(t, local.RedisURL(t))
	master.BlackHole()
	host, port, _ := strings.Cut(master.Addr, ":")
	check(t, clientOf(q).Do(t.Context(), "REPLICAOF", host, port).Err())
	_, err := start(t, r).result()
	expectError(t, err, queue.ErrUnavailable, "read-only")

	check(t, clientOf(q).Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
	equal(t, "counts", run(t, r).Counts, runner.Counts{Completed: 3})
}

func TestAFullRedisRefusesAnEnqueueWholeAndStillDrains(t *testing.T) {
	t.Parallel()
	q := openQueue(t, local.OwnRedis(t).URL, queue.Config{})
	jobs := numbered(work, 600)
	enqueue(t, q, jobs[:300]...)
	check(t, clientOf(q).ConfigSet(t.Context(), "maxmemory", "1").Err())

	_, err := q.Enqueue(t.Context(), jobs[300:]...)
	expectError(t, err, queue.ErrFull)
	equal(t, "completed", run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))).Completed, 300)
	equal(t, "counts", stats(t, q).Counts, queue.Counts{Completed: 300})

	check(t, clientOf(q).ConfigSet(t.Context(), "maxmemory", "0").Err())
	if slices.ContainsFunc(enqueue(t, q, jobs[300:]...), func(r queue.Receipt) bool { return r.Duplicate }) {
		t.Fatal("the refused enqueue took an id")
	}
}

func TestARedisThatWouldEvictJobsIsRefused(t *testing.T) {
	t.Parallel()
	q := openQueue(t, local.OwnRedis(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru").URL, queue.Config{})
	enqueue(t, q, numbered(work, 1)...)
	r := newRunner(t, q, runner.Config{}, runner.Handle(work, succeed))
	_, err := start(t, r).result()
	expectError(t, err, queue.ErrEvicts, "allkeys-lru", "noeviction")

	check(t, clientOf(q).ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	equal(t, "counts once only keys with a TTL can go", run(t, r).Counts, runner.Counts{Completed: 1})
}

func TestEveryKeyCarriesTheQueuesHashTagAndNoTTL(t *testing.T) {
	t.Parallel()
	q := openQueue(t, local.OwnRedis(t).URL, queue.Config{})
	enqueue(t, q, work.New(0), other.New(0), work.New(1).Delay(time.Hour))
	run(t, newRunner(t, q, runner.Config{}, runner.Handle(work, succeed), runner.Handle(other, returning(errBroken)), hourly))
	keys, err := clientOf(q).Keys(t.Context(), "*").Result()
	if err != nil || len(keys) == 0 {
		t.Fatalf("keys %v: %v", keys, err)
	}
	for _, key := range keys {
		if ttl := clientOf(q).TTL(t.Context(), key).Val(); ttl != -1 || !strings.Contains(key, "{default}") || !slices.Contains(store.Keys("default"), key) {
			t.Errorf("key %s, with TTL %d", key, ttl)
		}
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	q, ran := newQueue(t, queue.Config{}), new(tape[int])
	enqueue(t, q, numbered(work, 1)...)
	format, err := msgpack.Marshal(map[string]int{"version": 99})
	check(t, err)
	check(t, clientOf(q).HSet(t.Context(), keyOf(q, "rows"), "format", format).Err())

	_, err = start(t, newRunner(t, q, runner.Config{}, runner.Handle(work, ran.handle))).result()
	expectError(t, err, queue.ErrNewerFormat, "99", "upgrade")
	equal(t, "jobs run", ran.all(), nil)
}
