package proxy_test

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proxy"
)

func TestMain(m *testing.M) { local.Main(m) }

// connect returns a client with one open connection, which never retries.
func connect(t *testing.T, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	if err != nil {
		t.Fatal(err)
	}
	options.MaxRetries, options.DialerRetries, options.ReadTimeout = -1, 1, time.Minute
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	wantPing(t, client, nil)
	return client
}

func wantPing(t *testing.T, client *redis.Client, want error) {
	t.Helper()
	if err := client.Ping(t.Context()).Err(); !errors.Is(err, want) {
		t.Fatalf("ping: got %v, want %v", err, want)
	}
}

func TestDelayAppliesEachWay(t *testing.T) {
	t.Parallel()
	p := proxy.For(t, local.RedisURL(t))
	client := connect(t, p.URL)
	p.SetDelay(50 * time.Millisecond)
	start := time.Now()
	wantPing(t, client, nil)
	if took := time.Since(start); took < 100*time.Millisecond {
		t.Errorf("a round trip took only %v", took)
	}
}

func TestCutEndsOpenConnectionsOnly(t *testing.T) {
	t.Parallel()
	p := proxy.For(t, local.DatabaseURL(t))
	for range 2 {
		conn, err := pgx.Connect(t.Context(), p.URL)
		if err != nil {
			t.Fatal(err)
		}
		p.Cut()
		if conn.Ping(t.Context()) == nil {
			t.Error("the connection survived")
		}
	}
}

func TestRefuseUntilHealed(t *testing.T) {
	t.Parallel()
	p := proxy.For(t, local.RedisURL(t))
	client := connect(t, p.URL)
	p.Refuse()
	local.Eventually(t, "a refusal", func() bool { return errors.Is(client.Ping(t.Context()).Err(), syscall.ECONNREFUSED) })
	if err := p.Heal(); err != nil {
		t.Fatal(err)
	}
	connect(t, p.URL)
}

func TestBlackHoles(t *testing.T) {
	t.Parallel()
	p := proxy.For(t, local.RedisURL(t))
	client := connect(t, p.URL)
	hasty := client.WithTimeout(100 * time.Millisecond)

	p.BlackHoleExisting()
	wantPing(t, hasty, os.ErrDeadlineExceeded)
	wantPing(t, client, nil)

	p.BlackHole()
	wantPing(t, hasty, os.ErrDeadlineExceeded) // the open connection
	wantPing(t, hasty, os.ErrDeadlineExceeded) // a new one
	if err := p.Heal(); err != nil {
		t.Fatal(err)
	}
	wantPing(t, client, nil)
}

func TestCutReplyLosesOneReplyAndNotTheRequest(t *testing.T) {
	t.Parallel()
	p := proxy.For(t, local.RedisURL(t))
	client := connect(t, p.URL)
	key := "stint:{" + local.QueueName(t) + "}:rows"

	sprung := p.CutReplyTo(key)
	wantPing(t, client, nil)
	if err := client.Incr(t.Context(), key).Err(); !errors.Is(err, io.EOF) {
		t.Fatalf("got %v, want EOF", err)
	}
	<-sprung
	if n, err := client.Incr(t.Context(), key).Result(); n != 2 {
		t.Errorf("got %d (%v), want 2", n, err)
	}
}
