package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/stintjobs/stint/internal/crash"
)

// errTaken means that the effect's row is not as the attempt last read it.
var errTaken = busy("another attempt has come between", 100*time.Millisecond)

var errLateMark = errors.New("the mark took most of the effect's timeout")

// mark commits the attempt's row and the application's mark, and returns what that returned.
// If it returns an error, the effect must not start.
func mark[M any](ctx context.Context, a *attempt) (M, error) {
	var none M
	crash.At(ctx, crash.BeforeMark)
	if a.lockGone() {
		return none, lockLost()
	}
	returned, err := a.hold(ctx)
	if err != nil {
		return none, err
	}
	crash.At(ctx, crash.AfterMark)
	marked, err := decodeMarked[M](returned)
	switch {
	case a.lockGone():
		err = lockLost()
	case a.late() && a.lastEndedIn(errLateMark):
		err = errLateMark
	case a.late():
		err = unavailable(errLateMark) // A slow mark looks just like a freeze, so the first is free.
	}
	if err != nil {
		return none, cmp.Or(a.fail(ctx, NotDone(err)), err)
	}
	return marked, nil
}

// late reports whether so little of the timeout is left that the effect would probably end in doubt.
func (a *attempt) late() bool { return time.Until(a.expires) < a.Timeout/10 }

// hold makes the row this attempt's. A lost reply is settled by sending the claim again, which
// waits for the first if that is still under way, and then reading whose the row is.
func (a *attempt) hold(ctx context.Context) (returned []byte, err error) {
	writeCtx, cancel := a.writeContext(ctx)
	defer cancel()
	if returned, err = a.tryHold(writeCtx); !replyLost(err) {
		return returned, err
	}
	err = persist(writeCtx, func(ctx context.Context) error {
		if returned, err = a.tryHold(ctx); !errors.Is(err, ErrBusy) {
			return err
		}
		r, readErr := a.ledger.read(ctx, a.id)
		if readErr != nil {
			return readErr
		}
		if r == nil || r.token != a.token {
			return err
		}
		returned = r.marked
		return nil
	})
	return returned, err
}

func (a *attempt) tryHold(ctx context.Context) (returned []byte, err error) {
	c := a.claim()
	switch {
	case a.previous != nil:
		return a.previous.marked, a.takeOver(ctx, c)
	case a.Mark.sql == "":
		return nil, a.ledger.insert(ctx, c)
	}
	err = despiteLostNames(func() error {
		return a.ledger.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			returned, err = a.claimAndMark(ctx, conn, c, statementTimeout)
			return err
		})
	})
	return returned, err
}

// claim describes the row of this attempt, were it written now.
func (a *attempt) claim() *claim {
	c := &claim{effectID: a.id, guard: a.kind, token: a.token, input: a.input}
	c.lease = a.Timeout + min(a.Timeout/2, maxLeaseMargin)
	c.gone, c.doubt = c.lease+a.Grace, c.lease
	if !a.deadline.IsZero() {
		c.gone = max(c.lease, time.Until(a.deadline)) + a.Grace
	}
	if a.job == nil {
		return c
	}
	c.origin, c.args = a.origin().encode(), a.job.Record().Args
	switch {
	case a.kind == keyed && a.previous != nil:
		c.doubt = max(c.lease, a.previous.startedAt.Add(a.KeyLifetime).Sub(a.previous.now))
	case a.kind == keyed:
		c.doubt = max(c.lease, a.KeyLifetime)
	case a.Check != nil:
		c.doubt = c.gone + retryPatience
	}
	return c
}

func (l *Ledger) insert(ctx context.Context, c *claim) error {
	inserted, err := l.claims.do(ctx, c, len(c.args))
	if err == nil && !inserted {
		return errTaken
	}
	return err
}

// takeOver leaves the mark, and what it returned, as they are.
func (a *attempt) takeOver(ctx context.Context, c *claim) error {
	return a.ledger.change(ctx, SQL(`
		UPDATE stint_effects SET token = $4, lease_until = now() + $5::interval, doubt_at = now() + $6::interval,
			gone_at = greatest(gone_at, now() + $7::interval),
			origin = coalesce($8, origin), args = coalesce($9, args)
		WHERE operation = $1 AND key = $2 AND token = $3 AND state = 'started' RETURNING true`,
		c.operation, c.key, a.previous.token, c.token, c.lease, c.doubt, c.gone, c.origin, c.args))
}

// change runs a statement that returns a row if it changed one, and returns errTaken if it did not.
func (l *Ledger) change(ctx context.Context, statement Statement) error {
	unchanged := errTaken
	if err := l.exec(ctx, statement, func(pgx.Rows) error { unchanged = nil; return nil }); err != nil {
		return err
	}
	return unchanged
}

// claimAndMark writes the row and runs the application's mark, if any, in one round trip.
// The transaction's statements and pauses are each limited to timeout.
func (a *attempt) claimAndMark(ctx context.Context, conn *pgx.Conn, c *claim, timeout time.Duration) ([]byte, error) {
	statements := []Statement{binarySQL(conn, `SELECT stint_claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`,
		milliseconds(min(lockTimeout, a.Timeout/2)), milliseconds(timeout),
		c.operation, c.key, string(c.guard), c.token, c.lease, c.gone, c.doubt, c.input, c.origin, c.args)}
	returned := []byte{}
	var scan scanner
	if a.Mark.sql != "" {
		statements = append(statements, a.markStatement())
		scan = func(rows pgx.Rows) error { return rows.Scan(&returned) }
	}
	for i := range statements {
		statements[i].frequent = true
	}
	err := pipeline(ctx, conn, scan, statements...)
	const uniqueViolation = "23505"
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case pgErr != nil && pgErr.Code == uniqueViolation && pgErr.TableName == "stint_effects":
		return nil, errTaken
	case forgetLostNames(conn.PgConn(), err):
		return nil, errLostNames
	case err != nil:
		return nil, fmt.Errorf("mark: %w", tooSlow(err, timeout))
	case returned == nil:
		return nil, errSkipped
	}
	return returned, nil
}

// markStatement wraps the application's SQL so that Postgres itself acts on whether it changed a row.
func (a *attempt) markStatement() Statement {
	sql, value := strings.TrimRight(a.Mark.sql, "; \t\r\n"), "to_json(stint_mark)::text"
	if !slices.Contains(strings.FieldsFunc(strings.ToLower(sql), endsWord), "returning") {
		sql, value = sql+"\nRETURNING true", "''"
	}
	n := len(a.Mark.args)
	return Statement{
		sql:  fmt.Sprintf("WITH stint_mark AS (%s\n) SELECT stint_marked($%d, $%d, (SELECT %s FROM stint_mark LIMIT 1))", sql, n+1, n+2, value),
		args: append(a.Mark.args[:n:n], a.Operation, a.Key),
	}
}

func endsWord(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
