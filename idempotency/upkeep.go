package idempotency

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/runner"
)

const (
	pruneRows     = 5000
	maxUpkeepTime = time.Second
)

// Upkeep makes an invocation end by pruning, for a second at most, if a guard has used the ledger
// since the last one did. An idle invocation does not touch Postgres. What there is no time for
// is left to the next.
func (l *Ledger) Upkeep() runner.Option {
	return runner.AfterFunc(func(ctx context.Context, _ runner.Report) error {
		ctx, cancel := context.WithTimeout(ctx, maxUpkeepTime)
		defer cancel()
		deadline, _ := ctx.Deadline()
		for more := l.used.Swap(false); more; {
			start := time.Now()
			pruned, err := l.prune(ctx)
			if err != nil && time.Now().Before(deadline) {
				return fmt.Errorf("prune the ledger: %w", err)
			}
			more = pruned == pruneRows && time.Until(deadline) > 2*time.Since(start)
		}
		return nil
	})
}

// Prune deletes up to 5,000 rows that were settled over 30 days ago. With none to delete it
// costs one round trip and one look at an index. Unsettled rows are never pruned.
// It is for programs without a runner, which cannot use [Ledger.Upkeep].
func (l *Ledger) Prune(ctx context.Context) error {
	_, err := l.prune(ctx)
	return err
}

func (l *Ledger) prune(ctx context.Context) (pruned int, err error) {
	err = l.exec(ctx, SQL(`
		WITH pruned AS (
			DELETE FROM stint_effects WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM stint_effects WHERE settled_at < now() - interval '30 days'
				ORDER BY settled_at LIMIT $1 FOR UPDATE SKIP LOCKED)) RETURNING true)
		SELECT count(*) FROM pruned`, pruneRows), func(rows pgx.Rows) error { return rows.Scan(&pruned) })
	return pruned, err
}
