package idempotency

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// The statements in this file are the ones that concurrent guards share.

// The values of the ledger's state column.
const (
	rowStarted     = "started"
	rowNotHappened = "not-happened" // certain, but the mark is still to be undone
	rowDone        = "done"
	rowRefused     = "refused"
)

// row is what a guard needs to know of an earlier attempt. Times are on Postgres's clock.
type row struct {
	guard                                guardKind
	state                                string
	token                                int64
	now, startedAt, leaseUntil, goneAt   time.Time
	input, origin, marked, result, error []byte
}

// read returns nil if the effect has no row.
func (l *Ledger) read(ctx context.Context, id effectID) (*row, error) {
	r, err := l.reads.do(ctx, id, 0)
	if replyLost(err) && ctx.Err() == nil {
		return l.reads.do(ctx, id, 0) // on a new connection
	}
	return r, err
}

func readRows(ctx context.Context, conn *pgx.Conn, lockWait time.Duration, ids []effectID) ([]*row, error) {
	found := make([]*row, len(ids))
	return found, pipeline(ctx, conn, func(rows pgx.Rows) error {
		var i int
		var r row
		err := rows.Scan(&i, &r.guard, &r.state, &r.token, &r.now, &r.startedAt, &r.leaseUntil, &r.goneAt,
			&r.input, &r.origin, &r.marked, &r.result, &r.error)
		found[i] = &r
		return err
	}, limits(lockWait), binarySQL(conn, `
		SELECT u.n - 1, guard, state, token, now(), started_at, lease_until, gone_at, input, origin, marked, result, error
		FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS u (operation, key, n),
			LATERAL (SELECT * FROM stint_effects WHERE operation = u.operation AND key = u.key LIMIT 1) AS e`,
		column(ids, func(id effectID) string { return id.operation }),
		column(ids, func(id effectID) string { return id.key })))
}

// claim is a new row. Its lengths of time count from when Postgres writes it.
type claim struct {
	effectID
	guard               guardKind
	token               int64
	lease, gone, doubt  time.Duration
	input, origin, args []byte
	// refusal, if set, settles the row from the start.
	refusal []byte
}

// insertClaims reports which claims found no row in their way.
func insertClaims(ctx context.Context, conn *pgx.Conn, lockWait time.Duration, claims []*claim) ([]bool, error) {
	tokens := column(claims, func(c *claim) int64 { return c.token })
	return writeRows(ctx, conn, lockWait, tokens, binarySQL(conn, `
		INSERT INTO stint_effects (operation, key, guard, token, started_at, lease_until, gone_at, doubt_at,
			input, origin, args, error, state, undone, settled_at)
		SELECT operation, key, guard, token, now(), now() + lease * interval '1 ms', now() + gone * interval '1 ms',
			now() + doubt * interval '1 ms', input, origin, args, refusal,
			CASE WHEN refusal IS NULL THEN 'started' ELSE 'refused' END, refusal IS NOT NULL,
			CASE WHEN refusal IS NOT NULL THEN now() END
		FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[],
			$8::bytea[], $9::bytea[], $10::bytea[], $11::bytea[])
			AS u (operation, key, guard, token, lease, gone, doubt, input, origin, args, refusal)
		ON CONFLICT DO NOTHING RETURNING token`,
		column(claims, func(c *claim) string { return c.operation }),
		column(claims, func(c *claim) string { return c.key }),
		column(claims, func(c *claim) string { return string(c.guard) }),
		tokens,
		column(claims, func(c *claim) int64 { return c.lease.Milliseconds() }),
		column(claims, func(c *claim) int64 { return c.gone.Milliseconds() }),
		column(claims, func(c *claim) int64 { return c.doubt.Milliseconds() }),
		column(claims, func(c *claim) []byte { return c.input }),
		column(claims, func(c *claim) []byte { return c.origin }),
		column(claims, func(c *claim) []byte { return c.args }),
		column(claims, func(c *claim) []byte { return c.refusal })))
}

// finish says that the effect of the attempt with this token happened.
type finish struct {
	effectID
	token int64
	// error says why there is no result, if the effect's own could not be stored.
	result, error []byte
}

// finishRows reports which rows still had their token. It overrules a verdict of "not happened"
// that no guard has acted on yet, because the holder knows better.
func finishRows(ctx context.Context, conn *pgx.Conn, lockWait time.Duration, finishes []finish) ([]bool, error) {
	tokens := column(finishes, func(f finish) int64 { return f.token })
	return writeRows(ctx, conn, lockWait, tokens, binarySQL(conn, `
		UPDATE stint_effects AS e SET state = 'done', settled_at = now(), result = u.result, error = u.error, args = NULL
		FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bytea[], $5::bytea[]) AS u (operation, key, token, result, error)
		WHERE e.operation = u.operation AND e.key = u.key AND e.token = u.token AND e.state <> 'refused'
		RETURNING e.token`,
		column(finishes, func(f finish) string { return f.operation }),
		column(finishes, func(f finish) string { return f.key }),
		tokens,
		column(finishes, func(f finish) []byte { return f.result }),
		column(finishes, func(f finish) []byte { return f.error })))
}

// writeRows reports which of the tokens the statement returned.
func writeRows(ctx context.Context, conn *pgx.Conn, lockWait time.Duration, tokens []int64, write Statement) ([]bool, error) {
	written := make(map[int64]bool, len(tokens))
	var token int64
	err := pipeline(ctx, conn, func(rows pgx.Rows) error {
		err := rows.Scan(&token)
		written[token] = true
		return err
	}, limits(lockWait), write)
	return column(tokens, func(token int64) bool { return written[token] }), err
}

func column[Row, Field any](rows []Row, field func(Row) Field) []Field {
	fields := make([]Field, len(rows))
	for i, r := range rows {
		fields[i] = field(r)
	}
	return fields
}
