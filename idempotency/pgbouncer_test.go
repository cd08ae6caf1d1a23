//go:build all

package idempotency_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stintjobs/stint/dev/local/infra"
	"github.com/stintjobs/stint/idempotency"
)

func TestTwentyClientsShareTwoConnectionsOfPgBouncer(t *testing.T) {
	t.Parallel()
	f := setupAt(t, infra.NewPgBouncer(t, 2).URL)
	var wg sync.WaitGroup
	for client := range 20 {
		process := &fixture{TB: t, Ledger: open(t, f.url)}
		wg.Go(func() {
			for i, guard := range []guardFunc{(*fixture).inTx, (*fixture).keyed, (*fixture).atMostOnce} {
				id := strconv.Itoa(3*client + i)
				want := fmt.Sprintf(`{"id": %s, "text": "é\u0000"}`, id)
				for _, g := range []idempotency.Guard{reminder(id), bare("bare-" + id)} {
					for _, again := range []bool{false, true} {
						got, err := guard(process, f.job(), g, func(context.Context) (string, error) { return want, nil })
						if err != nil || got != (outcome{Result: want, Replayed: again}) {
							t.Errorf("%s: got %+v and %v", g.Key, got, err)
						}
					}
				}
			}
		})
	}
	wg.Wait()
	f.want(0, 60)
}

func TestCallersPoolPreparesNothingBehindPgBouncer(t *testing.T) {
	t.Parallel()
	f := setupAt(t, infra.NewPgBouncer(t, 1).URL)
	for client := range 3 {
		pool, err := pgxpool.New(t.Context(), f.url) // Its mode is pgx's default, which prepares statements.
		f.ok(err)
		t.Cleanup(pool.Close)
		process := &fixture{TB: t, Ledger: idempotency.New(pool)}
		f.ok(process.Migrate(t.Context()))
		g := reminder(strconv.Itoa(client))
		f.wantErr(errProvider, spends)(process.keyed(f.job(), g, failWith(idempotency.NotDone(errProvider))))
		for range 2 {
			got, err := idempotency.Keyed(f.job(), process.Ledger, g, func(_ context.Context, _ string, marked json.RawMessage) (json.RawMessage, error) {
				return marked, nil
			})
			if err != nil || string(got.Result) != `{"marks":2}` {
				t.Fatalf("got %s and %v", got.Result, err)
			}
		}
		f.ok(process.Prune(t.Context()))
	}
	if n := f.count("pg_prepared_statements"); n != 0 {
		t.Fatalf("%d statements were prepared", n)
	}
}
