// Package outbox enqueues jobs inside a Postgres transaction: they exist if and only if it commits.
//
// Each job is a row that [Relay] or [Flush] offers to Redis. The row stays, and is offered again
// under the same id every few minutes, until Redis reports that the job has ended. So the job
// also survives the loss of Redis's data.
package outbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/internal/ledgerdb"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// Outbox writes one queue's jobs in one transaction.
type Outbox struct {
	tx    pgx.Tx
	queue string
}

// In returns the outbox of the queue "default" in tx.
func In(tx pgx.Tx) Outbox { return Outbox{tx: tx, queue: "default"} }

// Queue returns the outbox of another queue, in the same transaction.
func (o Outbox) Queue(name string) Outbox { return Outbox{tx: o.tx, queue: name} }

// Enqueue writes the jobs and returns their ids, in order. It does not contact Redis, so it cannot
// say which are duplicates. If any job is invalid, none is written and the transaction is unharmed.
func (o Outbox) Enqueue(ctx context.Context, jobs ...job.Job) ([]string, error) {
	if _, err := store.New(nil, store.Settings{Name: o.queue}); err != nil {
		return nil, err
	}
	ids, debounces, encoded := make([]string, len(jobs)), make([]string, len(jobs)), make([][]byte, len(jobs))
	traceParent := store.OriginOf(ctx).TraceParent
	for i, j := range jobs {
		spec, err := j.Spec()
		if err == nil {
			spec.ID = cmp.Or(spec.ID, strings.ToLower(rand.Text()[:20]))
			encoded[i], err = encode(spec, traceParent)
		}
		if err != nil {
			return nil, fmt.Errorf("job %d of %d: %w", i+1, len(jobs), err)
		}
		if ids[i] = spec.ID; spec.Debounce.Key != "" {
			debounces[i] = strings.TrimSuffix(spec.Kind+"\n"+spec.Debounce.Key+"\n"+spec.Tenant, "\n")
		}
	}

	for from := 0; from < len(jobs); {
		to := from + chunkLength(encoded[from:])
		_, err := o.tx.Exec(ctx, `
			INSERT INTO stint_outbox (queue, job_id, debounce, job)
			SELECT $1, id, nullif(debounce, ''), job FROM unnest($2::text[], $3::text[], $4::bytea[]) AS new (id, debounce, job)`,
			pgx.QueryExecModeExec, o.queue, ids[from:to], debounces[from:to], encoded[from:to])
		if err != nil {
			return nil, fmt.Errorf("write to the outbox: %w", ledgerdb.Explain(err))
		}
		from = to
	}
	return ids, nil
}

// chunkLength returns how many of the jobs go into one statement.
func chunkLength(encoded [][]byte) int {
	bytes := 0
	last := slices.IndexFunc(encoded, func(j []byte) bool {
		bytes += len(j)
		return bytes >= store.ChunkBytes
	})
	return cmp.Or(last+1, len(encoded))
}
