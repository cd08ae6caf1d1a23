package systemtest

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/certs"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/queue"
)

func TestMain(m *testing.M) {
	if err := certs.Trust(); err != nil {
		log.Fatal(err)
	}
	logging.Disable()
	local.Main(m)
}

var quiet = slog.New(slog.DiscardHandler)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func openQueue(t testing.TB, url string, config queue.Config) *queue.Queue {
	t.Helper()
	q, err := queue.Open(url, config)
	check(t, err)
	t.Cleanup(func() { _ = q.Close() })
	return q
}

func openLedger(t testing.TB, url string) *idempotency.Ledger {
	t.Helper()
	ledger, err := idempotency.Open(t.Context(), url)
	check(t, err)
	t.Cleanup(ledger.Close)
	return ledger
}

// connect gives a test its own line to Redis, beside stint's.
func connect(t testing.TB, url string) redis.UniversalClient {
	t.Helper()
	client, err := queue.Connect(url)
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// migrate creates stint's tables and the test app's.
func migrate(t testing.TB, url string) string {
	t.Helper()
	ledger := openLedger(t, url)
	check(t, errors.Join(ledger.Migrate(t.Context()), execSQL(t.Context(), ledger, appSchema)))
	return url
}

func execSQL(ctx context.Context, ledger *idempotency.Ledger, sql string, args ...any) error {
	_, err := ledger.Pool().Exec(ctx, sql, args...)
	return err
}

// await is local.Eventually for what may take minutes on a loaded machine, or needs its state shown.
func await(t testing.TB, what string, done func() bool, state func() string) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 3*time.Minute {
			t.Fatalf("gave up waiting for %s: %s", what, state())
		}
	}
}
