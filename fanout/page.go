package fanout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// A page of different kinds or tenants is cut here, since Redis stores each run of like children apart.
const maxBatches = 200

// page collects one script's worth of children from a source.
type page struct {
	chunk store.Chunk
	room  int
	// A slow source hands in what it has by closes, which counts from its first child.
	closes, deadline time.Time

	parent   *store.Job
	idPrefix string
	made     int
	origin   store.Origin
}

// makePage takes the next children from the source, and has the runner store them with the cursor.
func makePage[Args any](ctx context.Context, source Source[Args], args Args, parent store.Parent, family *store.Family, c *config) error {
	q, stored := parent.Stored()
	deadline, _ := ctx.Deadline()
	p := &page{
		room: c.window - family.Outstanding(), deadline: deadline,
		parent: stored, idPrefix: idPrefix(q, stored), made: family.Made, origin: store.OriginOf(ctx),
	}
	step := &store.Step{Cursor: family.Cursor, AllMade: family.AllMade, Keep: c.keep, FailFast: c.failFast}
	if !step.AllMade && p.room > 0 {
		// The window bounds what a fan-out holds, but for the children that it keeps. Only many of those make it wait for a full Redis.
		if family.Failed >= store.ChunkJobs || c.keep && family.Completed >= store.ChunkJobs {
			if _, err := q.Enqueue(ctx, new(store.Chunk)); err != nil {
				return excuse(ctx, err)
			}
		}
		var err error
		if step.Cursor, step.AllMade, err = source.fill(ctx, args, family.Cursor, p); err != nil {
			return err
		}
	}
	if len(step.Cursor) > job.MaxArgsBytes {
		return job.Permanent(fmt.Errorf("the cursor is %w: %d bytes, and the limit is 1 MiB", job.ErrTooLarge, len(step.Cursor)))
	}

	step.Children = p.chunk.Batches
	switch {
	case step.AllMade:
		step.ResumeAt = 0
	case p.chunk.Jobs >= p.room:
		step.ResumeAt = c.window / 2
	default:
		step.ResumeAt = c.window - 1
	}
	parent.Step(step)
	return nil
}

// idPrefix is the same for every page of one parent, and differs for another with the same id.
func idPrefix(q *store.Queue, parent *store.Job) string {
	record := parent.Record(q.Settings().Name)
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d\x00%d", record.Queue, record.ID, parent.Seq, record.EnqueuedAt.UnixMilli()))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:10])) + "."
}

// add takes a child, or returns false if it must wait for the next page.
func (p *page) add(child job.Job) (bool, error) {
	spec, err := child.Spec()
	if err == nil && (spec.ID != "" || spec.Debounce.Key != "" || spec.Throttle.Key != "") {
		err = errors.New("a child cannot have an id, a debounce or a throttle: its parent must be able to count on it")
	}
	if err != nil {
		return false, job.Permanent(fmt.Errorf("child %d: %w", p.made+p.chunk.Jobs+1, err))
	}
	if p.chunk.Jobs >= p.room || !p.chunk.Fits(&spec) || len(p.chunk.Batches) >= maxBatches {
		return false, nil
	}
	if p.chunk.Jobs == 0 {
		p.closes = time.Now().Add(min(time.Until(p.deadline)/2, time.Second))
	}
	spec.Tenant, spec.Priority = cmp.Or(spec.Tenant, p.parent.Tenant), cmp.Or(spec.Priority, p.parent.Priority)
	p.chunk.Add(&spec, p.idPrefix+strconv.Itoa(p.made+p.chunk.Jobs+1), p.origin)
	return true, nil
}

// late reports whether the page should be handed in although it has room.
func (p *page) late() bool { return time.Now().After(p.closes) }
