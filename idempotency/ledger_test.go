package idempotency_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
)

func TestOpenMakesNoConnection(t *testing.T) {
	t.Parallel()
	l := open(t, local.DatabaseURL(t))
	if n := l.Pool().Stat().TotalConns(); n != 0 {
		t.Fatalf("got %d connections", n)
	}
}

func TestBadURLShowsNoPassword(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"", "postgres://u:hunter2@127.0.0.1:port/db", "postgres://u:hunter2%zz@127.0.0.1/db", "u:hunter2@127.0.0.1",
		"postgres://127.0.0.1/db?password=hunter2&sslmode=maybe",
	} {
		if _, err := idempotency.Open(t.Context(), url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", url, err)
		}
	}
}

func TestMissingTablesNameTheCommand(t *testing.T) {
	t.Parallel()
	f := &fixture{TB: t, Ledger: open(t, local.DatabaseURL(t))}
	_, listErr := f.Effects(t.Context(), idempotency.Query{})
	errs := []error{listErr, f.Prune(t.Context())}
	for _, guard := range guards {
		_, err := guard(f, f.job(), reminder("1"), f.send)
		errs = append(errs, err)
	}
	for _, err := range errs {
		if !errors.Is(err, idempotency.ErrNotMigrated) || !strings.Contains(err.Error(), "stint migrate") {
			t.Errorf("got %v", err)
		}
	}
}

func TestMigrateConcurrently(t *testing.T) {
	t.Parallel()
	url := local.DatabaseURL(t)
	f := &fixture{TB: t, Ledger: open(t, url)}
	all, err := f.PendingMigrations(t.Context())
	if len(all) == 0 || err != nil {
		t.Fatalf("pending in an empty schema: %v, %v", all, err)
	}
	errs := make([]error, 6)
	var wg sync.WaitGroup
	for i := range errs {
		l := open(t, url)
		wg.Go(func() { errs[i] = l.Migrate(t.Context()) })
	}
	wg.Wait()
	f.ok(errors.Join(errs...))
	if pending, err := f.PendingMigrations(t.Context()); len(pending) != 0 || err != nil || f.count("stint_migrations") != len(all) {
		t.Fatalf("pending after Migrate: %v, %v", pending, err)
	}
}

func TestNewerSchemaIsRefused(t *testing.T) {
	f := setup(t)
	f.exec(`INSERT INTO stint_migrations VALUES (999)`)
	_, pendingErr := f.PendingMigrations(t.Context())
	for _, err := range []error{pendingErr, f.Migrate(t.Context())} {
		if !strings.Contains(fmt.Sprint(err), "version 999") {
			t.Errorf("got %v", err)
		}
	}
}
