//go:build all

package infra

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
)

func TestMain(m *testing.M) { local.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// wantNoLossDuring increments a counter throughout disturb, and checks that it holds every
// increment that was acknowledged.
func wantNoLossDuring(t *testing.T, client redis.UniversalClient, key string, disturb func() error) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	check(t, client.Incr(ctx, key).Err())
	acknowledged := make(chan int, 1)
	go func() {
		n := 1
		for ctx.Err() == nil {
			if client.Incr(ctx, key).Err() == nil {
				n++
			}
		}
		acknowledged <- n
	}()
	check(t, disturb())
	stop()
	want := <-acknowledged
	var got int64
	local.Eventually(t, "a write to succeed", func() bool {
		got = client.Incr(t.Context(), key).Val()
		return got > 0
	})
	if got <= int64(want) {
		t.Errorf("the counter was %d after %d acknowledged increments", got-1, want)
	}
}

func TestClusterMovesASlotUnderLoad(t *testing.T) {
	t.Parallel()
	c := NewCluster(t)
	client := redis.NewClusterClient(must(redis.ParseClusterURL(strings.Replace(c.URL, "+cluster", "", 1))))
	defer client.Close()
	check(t, client.Set(t.Context(), "{q}:other", "kept", 0).Err())

	holders := map[string]bool{}
	for range clusterSize {
		wantNoLossDuring(t, client, "{q}:n", func() error { return c.MoveSlot(t.Context(), "{q}") })
		for _, node := range c.nodes {
			if node.Get(t.Context(), "{q}:other").Val() == "kept" {
				holders[node.id] = true
			}
		}
	}
	if len(holders) != clusterSize {
		t.Errorf("the slot visited %d nodes, want %d", len(holders), clusterSize)
	}
}

func TestSentinelFailsOverUnderLoad(t *testing.T) {
	t.Parallel()
	s := NewSentinel(t)
	client := redis.NewFailoverClient(must(redis.ParseFailoverURL(s.URL)))
	defer client.Close()
	wantNoLossDuring(t, client, "n", func() error { return s.Failover(t.Context()) })
	if role := replication(t.Context(), s.replica, "role"); role != "master" {
		t.Errorf("the replica's role is %q", role)
	}
}

func TestTLSRedisNeedsItsCAAndPassword(t *testing.T) {
	t.Parallel()
	r, ca := TLSRedis(t)
	for want, change := range map[string]func(*redis.Options){
		"PONG":        func(*redis.Options) {},
		"NOAUTH":      func(o *redis.Options) { o.Password = "" },
		"certificate": func(o *redis.Options) { o.TLSConfig.RootCAs = nil },
	} {
		options := must(redis.ParseURL(r.URL))
		options.TLSConfig.RootCAs, options.MaxRetries, options.DialerRetries = ca.Pool, -1, 1
		change(options)
		client := redis.NewClient(options)
		if got := client.Ping(t.Context()).String(); !strings.Contains(got, want) {
			t.Errorf("got %q, want %s", got, want)
		}
		check(t, client.Close())
	}
}

func TestRestrictedRedisRunsScriptsAndNoAdminCommand(t *testing.T) {
	t.Parallel()
	r := RestrictedRedis(t)
	client := redis.NewClient(must(redis.ParseURL(r.URL)))
	defer client.Close()
	check(t, client.Eval(t.Context(), "return redis.call('INCR', KEYS[1])", []string{"n"}).Err())
	for _, err := range []error{client.Keys(t.Context(), "*").Err(), client.ConfigGet(t.Context(), "save").Err()} {
		if !redis.HasErrorPrefix(err, "NOPERM") {
			t.Errorf("got %v, want NOPERM", err)
		}
	}
	if err := connect(t, r.Addr).Get(t.Context(), "n").Err(); !redis.HasErrorPrefix(err, "NOAUTH") {
		t.Errorf("without credentials: got %v, want NOAUTH", err)
	}
}

func TestPgBouncerSharesOneConnectionToItsSchema(t *testing.T) {
	t.Parallel()
	b := NewPgBouncer(t, 1)
	var pids [3]int
	var schemas [3]string
	for i, url := range []string{b.URL, b.URL, b.DirectURL} {
		conn := must(pgx.Connect(t.Context(), url))
		defer conn.Close(t.Context())
		check(t, conn.QueryRow(t.Context(), "SELECT pg_backend_pid(), current_schema()", pgx.QueryExecModeExec).Scan(&pids[i], &schemas[i]))
	}
	if pids[0] != pids[1] || schemas[0] != schemas[2] {
		t.Errorf("backends %v, schemas %v", pids, schemas)
	}
}

func TestChromiumRuns(t *testing.T) {
	t.Parallel()
	if out, err := exec.Command(Chromium(t), "--version").Output(); !strings.Contains(string(out), "Chrom") {
		t.Errorf("got %q, %v", out, err)
	}
}
