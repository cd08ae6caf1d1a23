package main

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/job"
)

// promise is what a row of the table must show.
type promise int

const (
	exactlyOnce promise = iota
	onceOrInDoubt
	someTwice // a control
	someLost  // a control
)

// row is one way to make an effect. It has a fan-out of its own, and its kind names its effects everywhere.
type row struct {
	title   string
	kind    job.Kind[struct{}]
	promise promise
	handle  func(*app, context.Context, item) error
}

var rows = []row{
	{"transaction", "transaction", exactlyOnce, (*app).inTransaction},
	{"keyed", "keyed", exactlyOnce, (*app).keyed},
	{"at most once, with Check", "checked", exactlyOnce, (*app).checked},
	{"at most once", "unchecked", onceOrInDoubt, (*app).unchecked},
	{"control: no guard", "unguarded", someTwice, (*app).unguarded},
	{"control: bare UPDATE", "bare", someLost, (*app).bareUpdate},
}

// item is one effect that should happen once. Ids count from 1.
type item struct {
	Row string
	ID  int
}

const (
	// receipts has no unique constraint, so that it can show a duplicate.
	schema = `
		CREATE TABLE items (row text, id int, marked bool NOT NULL DEFAULT false, PRIMARY KEY (row, id));
		CREATE TABLE receipts (row text, id int)`
	markSQL = `UPDATE items SET marked = true WHERE row = $1 AND id = $2 AND NOT marked`
	undoSQL = `UPDATE items SET marked = false WHERE row = $1 AND id = $2`
)

// app is the application under test.
type app struct {
	ledger   *idempotency.Ledger
	provider providerClient
}

type none = idempotency.None

func (it item) guard() idempotency.Guard {
	return idempotency.Guard{
		Operation: it.Row, Key: strconv.Itoa(it.ID), Timeout: effectTimeout, Grace: grace,
		Mark: idempotency.SQL(markSQL, it.Row, it.ID), Undo: idempotency.SQL(undoSQL, it.Row, it.ID),
	}
}

func (a *app) page(ctx context.Context, after item) ([]item, error) {
	time.Sleep(latency())
	found, _ := a.ledger.Pool().Query(ctx, `SELECT row, id FROM items WHERE row = $1 AND id > $2 ORDER BY id LIMIT 50`, after.Row, after.ID)
	return pgx.CollectRows(found, pgx.RowToStructByPos[item])
}

func (a *app) inTransaction(ctx context.Context, it item) error {
	_, err := idempotency.InTx(ctx, a.ledger, it.guard(), func(ctx context.Context, tx pgx.Tx, _ none) (none, error) {
		_, err := tx.Exec(ctx, `INSERT INTO receipts VALUES ($1, $2)`, it.Row, it.ID)
		time.Sleep(latency())
		return none{}, err
	})
	return err
}

func (a *app) keyed(ctx context.Context, it item) error {
	_, err := idempotency.Keyed(ctx, a.ledger, it.guard(), func(ctx context.Context, key string, _ none) (none, error) {
		return none{}, a.provider.send(ctx, it, key)
	})
	return err
}

func (a *app) checked(ctx context.Context, it item) error {
	return a.atMostOnce(ctx, it, func(ctx context.Context) (idempotency.Answer, error) { return a.provider.check(ctx, it) })
}

func (a *app) unchecked(ctx context.Context, it item) error { return a.atMostOnce(ctx, it, nil) }

func (a *app) atMostOnce(ctx context.Context, it item, check func(context.Context) (idempotency.Answer, error)) error {
	guard := it.guard()
	guard.Check = check
	_, err := idempotency.AtMostOnce(ctx, a.ledger, guard, func(ctx context.Context, mark func() error) (none, error) {
		if err := mark(); err != nil {
			return none{}, err
		}
		return none{}, a.provider.send(ctx, it, "")
	})
	return err
}

func (a *app) unguarded(ctx context.Context, it item) error { return a.provider.send(ctx, it, "") }

func (a *app) bareUpdate(ctx context.Context, it item) error {
	tag, err := a.ledger.Pool().Exec(ctx, markSQL, it.Row, it.ID)
	if err != nil || tag.RowsAffected() == 0 {
		return err
	}
	return a.provider.send(ctx, it, "")
}
