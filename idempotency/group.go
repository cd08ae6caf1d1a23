package idempotency

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/internal/batch"
)

// groupLockTimeout is how long one locked row can hold up the others in its statement.
const groupLockTimeout = 50 * time.Millisecond

// statement runs for many callers at once, and returns one Out for each In.
type statement[In, Out any] func(ctx context.Context, conn *pgx.Conn, lockWait time.Duration, in []In) ([]Out, error)

// group lets concurrent callers share a statement and its commit.
type group[In, Out any] struct {
	batch  batch.Group[In, Out]
	ledger *Ledger
	run    statement[In, Out]
}

func (g *group[In, Out]) init(l *Ledger, run statement[In, Out]) {
	g.ledger, g.run, g.batch.Most = l, run, batch.Size{Items: 1000, Bytes: 1 << 20}
	g.batch.Send = func(ctx context.Context, take func() []In) ([]Out, error) { return g.send(ctx, groupLockTimeout, take) }
}

func (g *group[In, Out]) send(ctx context.Context, lockWait time.Duration, take func() []In) (outs []Out, err error) {
	err = g.ledger.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if in := take(); len(in) > 0 {
			outs, err = g.run(ctx, conn, lockWait, in)
		}
		return err
	})
	return outs, err
}

// do sends in, whose size is roughly the given bytes, along with whatever else is waiting.
func (g *group[In, Out]) do(ctx context.Context, in In, bytes int) (Out, error) {
	out, err := g.batch.Do(ctx, in, batch.Size{Items: 1, Bytes: bytes})
	switch abandoned, ok := errors.AsType[*batch.Abandoned](err); {
	case ok && abandoned.Sent:
		return out, unavailable(abandoned.Cause)
	case ok:
		return out, unsent(abandoned.Cause)
	case err == nil || errors.Is(err, ErrUnavailable) || errors.Is(err, ErrNotMigrated):
		return out, err
	}
	// The row that was locked or rejected may be another caller's, so each tries again alone.
	outs, err := g.send(ctx, lockTimeout, func() []In { return []In{in} })
	if err != nil {
		return out, err
	}
	return outs[0], nil
}
