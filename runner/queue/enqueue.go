package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// Receipt says what became of one job that was enqueued.
type Receipt struct {
	ID string `json:"id"`
	// Duplicate means that nothing was stored, because the job with this ID was there first.
	Duplicate bool `json:"duplicate"`
}

// Enqueue stores jobs and returns a receipt for each, in order. If any job is invalid, none is stored.
//
// Up to 1,000 jobs and 6 MiB are stored whole or not at all. More go in chunks of that size, and
// an error then comes with the receipts of the chunks before it. After [ErrUnavailable] the last
// chunk may have been stored: give jobs ids if you will enqueue them again.
func (q *Queue) Enqueue(ctx context.Context, jobs ...job.Job) ([]Receipt, error) {
	for i := range jobs {
		if _, err := jobs[i].Spec(); err != nil {
			if len(jobs) > 1 {
				err = fmt.Errorf("job %d of %d: %w", i+1, len(jobs), err)
			}
			return nil, err
		}
	}

	receipts := make([]Receipt, 0, len(jobs))
	origin, idPrefix := store.OriginOf(ctx), strings.ToLower(rand.Text()[:18])
	for len(receipts) < len(jobs) {
		var chunk store.Chunk
		stored := len(receipts)
		for i := stored; i < len(jobs); i++ {
			spec, _ := jobs[i].Spec()
			if !chunk.Fits(&spec) {
				break
			}
			id := cmp.Or(spec.ID, idPrefix+strconv.FormatInt(int64(i), 36))
			chunk.Add(&spec, id, origin)
			receipts = append(receipts, Receipt{ID: id})
		}
		duplicates, err := q.store().Enqueue(ctx, &chunk)
		if err != nil {
			return receipts[:stored], err
		}
		for _, d := range duplicates {
			receipts[stored+d.Position] = Receipt{ID: d.ID, Duplicate: true}
		}
	}
	return receipts, nil
}
