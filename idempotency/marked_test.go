package idempotency_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/idempotency"
)

func returning(id, clause string) idempotency.Guard {
	g := reminder(id)
	g.Mark = idempotency.SQL(`UPDATE documents SET reminded = true WHERE id = $1 `+clause, id)
	return g
}

func TestAMarkThatDoesNotFitStartsNoEffect(t *testing.T) {
	f := setup(t)
	type order struct{ AmountCents int }
	for clause, want := range map[string]string{"RETURNING 1999 AS amount_cents": `"amount_cents"`, "": "add RETURNING"} {
		g := returning("1", clause)
		_, keyedErr := idempotency.Keyed(f.job(), f.Ledger, g, func(ctx context.Context, _ string, _ order) (string, error) { return f.send(ctx) })
		_, txErr := idempotency.InTx(f.job(), f.Ledger, g, func(ctx context.Context, _ pgx.Tx, _ order) (string, error) { return f.send(ctx) })
		for _, err := range []error{keyedErr, txErr} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v, want it to say %s", err, want)
			}
			f.wantErr(err, fatal)(outcome{}, err)
		}
		f.want(0, 0)
	}
}

func TestColumnsFindTheirFieldsByTagOrName(t *testing.T) {
	f := setup(t)
	type order struct {
		AmountCents int `json:"amount_cents"`
		Address     struct{ City string }
	}
	g := returning("1", `RETURNING 1999 AS amount_cents, '{"city": "Oslo", "street": "unwanted"}'::jsonb AS address`)
	got, err := idempotency.Keyed(f.job(), f.Ledger, g, func(_ context.Context, _ string, o order) (order, error) { return o, nil })
	if err != nil || got.Result.AmountCents != 1999 || got.Result.Address.City != "Oslo" {
		t.Fatalf("got %+v and %v", got.Result, err)
	}
}
