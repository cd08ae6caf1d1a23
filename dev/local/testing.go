package local

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local/proc"
)

// The variables that point tests at existing servers.
const (
	RedisURLVar    = "STINT_TEST_REDIS_URL"
	DatabaseURLVar = "STINT_TEST_DATABASE_URL"
)

// shared holds the servers that the tests of one process have in common.
var shared struct {
	sync.Mutex
	redis    *Redis
	postgres *Postgres
}

// Main runs a package's tests and then stops the shared servers. Call it from TestMain.
func Main(m *testing.M) {
	code := m.Run()
	shared.Lock()
	if shared.redis != nil {
		shared.redis.Stop()
	}
	if shared.postgres != nil {
		shared.postgres.Stop()
	}
	os.Exit(code)
}

// RedisURL is STINT_TEST_REDIS_URL, or else the URL of a server shared by this process's tests.
func RedisURL(t testing.TB) string {
	t.Helper()
	if existing := os.Getenv(RedisURLVar); existing != "" {
		return existing
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.redis == nil {
		var err error
		shared.redis, err = StartRedis(t.Context())
		check(t, "start Redis", err)
	}
	return shared.redis.URL
}

// QueueName returns a queue name that no other test has. When the test ends, that queue is deleted
// from the server at RedisURL.
func QueueName(t testing.TB) string {
	t.Helper()
	name := uniqueName(t, "-")
	t.Cleanup(func() {
		shared.Lock()
		unused := shared.redis == nil && os.Getenv(RedisURLVar) == ""
		shared.Unlock()
		if unused {
			return
		}
		options, err := redis.ParseURL(RedisURL(t))
		check(t, "read "+RedisURLVar, withoutURL(err))
		client := redis.NewClient(options)
		defer client.Close()
		check(t, "delete queue "+name, client.Unlink(context.Background(), queueKeys(name)...).Err())
	})
	return name
}

func queueKeys(queue string) []string {
	keys := []string{"rows", "jobs", "states", "views"}
	for i, key := range keys {
		keys[i] = "stint:{" + queue + "}:" + key
	}
	return keys
}

// DatabaseURL returns a URL whose search_path is a new, empty schema, which is dropped when the test
// ends. The server is STINT_TEST_DATABASE_URL, or else one shared by this process's tests.
func DatabaseURL(t testing.TB) string {
	t.Helper()
	server := sharedPostgresURL(t)
	u, err := url.Parse(server)
	check(t, "read "+DatabaseURLVar, withoutURL(err))

	schema := "t_" + uniqueName(t, "_")
	check(t, "create schema", execSQL(t.Context(), server, "CREATE SCHEMA "+schema))
	t.Cleanup(func() {
		// The timeout turns a transaction that the test left open into a failure, not a hang.
		check(t, "drop schema "+schema, execSQL(context.Background(), server, "SET lock_timeout = '30s'; DROP SCHEMA IF EXISTS "+schema+" CASCADE"))
	})

	query := u.Query()
	query.Set("search_path", schema)
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20") // in a Postgres URL, + is not a space
	return u.String()
}

func sharedPostgresURL(t testing.TB) string {
	t.Helper()
	if existing := os.Getenv(DatabaseURLVar); existing != "" {
		return existing
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.postgres == nil {
		var err error
		shared.postgres, err = StartPostgres(t.Context())
		check(t, "start Postgres", err)
	}
	return shared.postgres.URL
}

// OwnRedis starts a server for this test alone. args are as for StartRedis.
func OwnRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	r, err := StartRedis(t.Context(), args...)
	check(t, "start Redis", err)
	t.Cleanup(r.Stop)
	return r
}

// OwnPostgres starts a server for this test alone.
func OwnPostgres(t testing.TB) *Postgres {
	t.Helper()
	p, err := StartPostgres(t.Context())
	check(t, "start Postgres", err)
	t.Cleanup(p.Stop)
	return p
}

// Eventually waits until cond holds, and fails the test if that takes a minute.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	// Not t.Context, which has already ended in a clean-up function.
	check(t, "gave up waiting: "+what, proc.Poll(context.Background(), func() (bool, error) { return cond(), nil }))
}

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// uniqueName starts with the test's name, so that what a killed run leaves behind can be traced.
func uniqueName(t testing.TB, separator string) string {
	name := notAlphanumeric.ReplaceAllString(strings.ToLower(t.Name()), separator)
	return name[:min(len(name), 40)] + separator + strings.ToLower(rand.Text()[:12])
}

func execSQL(ctx context.Context, databaseURL, sql string) error {
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

// withoutURL drops the URL, and so its password, from a parse error.
func withoutURL(err error) error {
	if parse, ok := errors.AsType[*url.Error](err); ok {
		return parse.Err
	}
	return err
}

func check(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
