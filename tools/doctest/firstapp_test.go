//go:build all

package doctest

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/emulator"
)

func TestTheFirstAppCreditsOnceOnLambda(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "bootstrap")
	check(t, goTool(t, pages(t)["docs/first-app.md"].goBlocks[0], "build", "-o", binary))
	database := local.DatabaseURL(t)
	lambda := emulator.For(t, emulator.Function{Binary: binary, Timeout: time.Minute, Env: []string{
		"STINT_REDIS_URL=" + local.OwnRedis(t).URL, "STINT_DATABASE_URL=" + database,
	}})
	invoke := func(event, want string) {
		t.Helper()
		result, err := lambda.Invoke(t.Context(), []byte(event))
		check(t, err)
		if !strings.Contains(string(result.Body), want) {
			t.Fatalf("%s was answered with %s, want %s", event, result.Body, want)
		}
	}

	invoke(`{"migrate": true}`, `"migrated":true`)
	for range 2 {
		invoke(`{"enqueue": [{"kind": "credit", "args": {"account": "ada"}}]}`, `"completed":1`)
	}

	conn, err := pgx.Connect(t.Context(), database)
	check(t, err)
	defer conn.Close(t.Context())
	var cents int
	check(t, conn.QueryRow(t.Context(), `SELECT sum(cents) FROM credits WHERE account = 'ada'`).Scan(&cents))
	if cents != 500 {
		t.Errorf("two jobs credited %d cents, want 500", cents)
	}
}
