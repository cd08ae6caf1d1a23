package local

import (
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
)

func TestMain(m *testing.M) { Main(m) }

func dialRedis(t *testing.T, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	check(t, "parse URL", err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func count(t *testing.T, url, sql string, args ...any) (n int) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	check(t, "connect", err)
	defer conn.Close(t.Context())
	check(t, sql, conn.QueryRow(t.Context(), sql, args...).Scan(&n))
	return n
}

func TestQueueIsDeletedAndOthersStay(t *testing.T) {
	t.Parallel()
	client := dialRedis(t, RedisURL(t))
	other := queueKeys(QueueName(t))[0]
	check(t, "set", client.Set(t.Context(), other, 1, 0).Err())

	var keys []string
	t.Run(strings.Repeat("Long {name} é ", 9), func(t *testing.T) {
		name := QueueName(t)
		if !regexp.MustCompile(`^[a-z0-9-]{1,60}$`).MatchString(name) || name == QueueName(t) {
			t.Errorf("name %q is malformed or repeats", name)
		}
		keys = queueKeys(name)
		for _, key := range keys {
			check(t, "set", client.Set(t.Context(), key, 1, 0).Err())
		}
	})
	if gone, kept := client.Exists(t.Context(), keys...).Val(), client.Exists(t.Context(), other).Val(); gone != 0 || kept != 1 {
		t.Errorf("%d of the queue's keys and %d of the other's are left, want 0 and 1", gone, kept)
	}
}

func TestSchemasArePrivateAndDropped(t *testing.T) {
	t.Parallel()
	table := uniqueName(t, "_")
	const tables = "SELECT count(*) FROM pg_tables WHERE tablename = $1"
	outer := DatabaseURL(t)
	t.Run("two schemas", func(t *testing.T) {
		for range 2 {
			check(t, "create", execSQL(t.Context(), DatabaseURL(t), "CREATE TABLE "+table+" ()"))
		}
		if n := count(t, outer, tables, table); n != 2 {
			t.Errorf("%d tables, want 2", n)
		}
	})
	if n := count(t, outer, tables, table); n != 0 {
		t.Errorf("%d tables outlived their test", n)
	}
}

func TestRedisRestartsOnItsData(t *testing.T) {
	t.Parallel()
	r := OwnRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	client := dialRedis(t, r.URL)
	for i, how := range []Shutdown{Clean, Kill} {
		check(t, "set", client.Set(t.Context(), "n", i+1, 0).Err())
		pid := r.PID()
		check(t, "restart", r.Restart(t.Context(), how))
		if n, err := client.Get(t.Context(), "n").Int(); n != i+1 || r.PID() == pid {
			t.Errorf("shutdown %d: n = %d (%v), pid %d then %d", how, n, err, pid, r.PID())
		}
	}
}

func TestPostgresRestartsOnItsData(t *testing.T) {
	t.Parallel()
	p := OwnPostgres(t)
	check(t, "create", execSQL(t.Context(), p.URL, "CREATE TABLE marks ()"))
	for i, how := range []Shutdown{Clean, Kill} {
		conn, err := pgx.Connect(t.Context(), p.URL)
		check(t, "connect", err)
		_, err = conn.Exec(t.Context(), "INSERT INTO marks DEFAULT VALUES")
		check(t, "insert", err)
		check(t, "restart", p.Restart(t.Context(), how))
		if conn.Ping(t.Context()) == nil {
			t.Errorf("shutdown %d: a connection survived", how)
		}
		if n := count(t, p.URL, "SELECT count(*) FROM marks"); n != i+1 {
			t.Errorf("shutdown %d: %d rows, want %d", how, n, i+1)
		}
	}
}

func TestFailedStartShowsTheServersReason(t *testing.T) {
	t.Parallel()
	if _, err := StartRedis(t.Context(), "--no-such-setting", "1"); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Errorf("got %v", err)
	}
}
