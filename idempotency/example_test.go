package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/idempotency"
)

// exampleLedger opens a ledger on a private Postgres that has the application's tables.
func exampleLedger(ctx context.Context) (ledger *idempotency.Ledger, stop func()) {
	server, err := local.StartPostgres(ctx)
	must(err)
	ledger, err = idempotency.Open(ctx, server.URL)
	must(err)
	must(ledger.Migrate(ctx))
	_, err = ledger.Pool().Exec(ctx, `
		CREATE TABLE documents AS SELECT 7 AS id, NULL::timestamptz AS reminded_at;
		CREATE TABLE orders AS SELECT 'order-7' AS id, 1200 AS cents, NULL::timestamptz AS charged_at;
		CREATE TABLE accounts AS SELECT 'ada' AS id, 0 AS credit`)
	must(err)
	return ledger, func() { ledger.Close(); server.Stop() }
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleInTx() {
	ctx := context.Background()
	ledger, stop := exampleLedger(ctx)
	defer stop()

	for range 2 {
		guard := idempotency.Guard{Operation: "welcome-credit", Key: "ada"}
		outcome, err := idempotency.InTx(ctx, ledger, guard,
			func(ctx context.Context, tx pgx.Tx, _ idempotency.None) (credit int, err error) {
				err = tx.QueryRow(ctx, `UPDATE accounts SET credit = credit + 500 WHERE id = 'ada' RETURNING credit`).Scan(&credit)
				return credit, err
			})
		fmt.Println(outcome.Result, outcome.Replayed, err)
	}
	// Output:
	// 500 false <nil>
	// 500 true <nil>
}

func ExampleKeyed() {
	ctx := context.Background()
	ledger, stop := exampleLedger(ctx)
	defer stop()
	charge := func(_ context.Context, _ string, cents int) (string, error) {
		return fmt.Sprintf("a charge of %d cents", cents), nil
	}
	orderID := "order-7"

	type order struct{ Cents int }
	guard := idempotency.Guard{
		Operation: "charge", Key: orderID,
		Mark: idempotency.SQL(`UPDATE orders SET charged_at = now() WHERE id = $1 AND charged_at IS NULL RETURNING cents`, orderID),
		Undo: idempotency.SQL(`UPDATE orders SET charged_at = NULL WHERE id = $1`, orderID),
	}
	outcome, err := idempotency.Keyed(ctx, ledger, guard,
		func(ctx context.Context, providerKey string, o order) (string, error) {
			return charge(ctx, providerKey, o.Cents)
		})
	fmt.Println(outcome.Result, err)
	// Output: a charge of 1200 cents <nil>
}

func ExampleAtMostOnce() {
	ctx := context.Background()
	ledger, stop := exampleLedger(ctx)
	defer stop()
	writeMail := func(context.Context) error { return nil }
	sendFinalDot := func(context.Context) error { fmt.Println("delivered"); return nil }
	id := "7"

	for range 2 {
		guard := idempotency.Guard{
			Operation: "reminder", Key: id,
			Mark: idempotency.SQL(`UPDATE documents SET reminded_at = now() WHERE id = $1 AND reminded_at IS NULL`, id),
			Undo: idempotency.SQL(`UPDATE documents SET reminded_at = NULL WHERE id = $1`, id),
		}
		_, err := idempotency.AtMostOnce(ctx, ledger, guard,
			func(ctx context.Context, mark func() error) (none idempotency.None, _ error) {
				if err := writeMail(ctx); err != nil {
					return none, err
				}
				if err := mark(); err != nil {
					return none, err
				}
				return none, sendFinalDot(ctx)
			})
		must(err)
	}
	// Output: delivered
}

func ExampleLedger_Resolve() {
	ctx := context.Background()
	ledger, stop := exampleLedger(ctx)
	defer stop()

	_, err := idempotency.AtMostOnce(ctx, ledger, idempotency.Guard{Operation: "fax", Key: "7"},
		func(_ context.Context, mark func() error) (string, error) {
			must(mark())
			return "", errors.New("the line went dead")
		})
	fmt.Println(errors.Is(err, idempotency.ErrInDoubt))

	page, err := ledger.Effects(ctx, idempotency.Query{State: idempotency.StateInDoubt})
	must(err)
	for _, e := range page.Effects {
		fmt.Println(e.Operation, e.Key, e.Error)
		must(ledger.Resolve(ctx, e.Operation, e.Key, idempotency.Happened, nil))
	}
	fmt.Println(ledger.CountInDoubt(ctx))
	// Output:
	// true
	// fax 7 the line went dead
	// 0 <nil>
}
