package fanout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// page collects one script's worth of children from a source.
type page struct {
	chunk store.Chunk
	room  int
	// A slow source must not use up the parent's time. So the page closes a while after its first child, however short it is.
	closes, deadline time.Time

	parent *store.Job
	made   int
	origin store.Origin
}

// makePage takes the next children from the source, and suspends the parent with them and the cursor that follows them.
// A parent that has been retried makes none, and first waits for its failed children to run again.
func makePage[Args any](ctx context.Context, source Source[Args], args Args, parent store.Suspendable, family *store.Family, c *config) error {
	q, stored := parent.Stored()
	deadline, _ := ctx.Deadline()
	p := &page{room: c.window - family.Outstanding(), deadline: deadline, parent: stored, made: family.Made, origin: store.OriginOf(ctx)}
	p.origin.Parent = q.FamilyKey(stored)
	s := &store.Suspension{
		State: family.State, AllMade: family.AllMade, Children: &p.chunk, Retries: family.Retrying, Keep: c.keep, FailFast: c.failFast,
	}
	if !s.AllMade && p.room > 0 && !s.Retries {
		var err error
		if s.State, s.AllMade, err = source.fill(ctx, args, family.State, p); err != nil {
			return err
		}
	}

	switch {
	case s.AllMade:
		s.State = "" // from here on, the state is how far the final step has read
	case len(s.State) > job.MaxArgsBytes:
		return job.Permanent(fmt.Errorf("the cursor is %w: %d bytes, and the limit is 1 MiB", job.ErrTooLarge, len(s.State)))
	case p.chunk.Len() >= p.room:
		s.ResumeAt = c.window / 2
	default:
		s.ResumeAt = c.window - 1
	}
	parent.Suspend(s)
	return nil
}

// add takes a child, or returns false if it must wait for the next page.
func (p *page) add(child job.Job) (bool, error) {
	spec, err := child.Spec()
	if err == nil && (spec.ID != "" || spec.Debounce.Key != "" || spec.Throttle.Key != "") {
		err = errors.New("a child cannot have an id, a debounce or a throttle: its parent must be able to count on it")
	}
	if err != nil {
		return false, job.Permanent(fmt.Errorf("child %d: %w", p.made+p.chunk.Len()+1, err))
	}
	if p.chunk.Len() >= p.room || !p.chunk.Fits(&spec) {
		return false, nil
	}
	if p.chunk.Len() == 0 {
		p.closes = time.Now().Add(min(time.Until(p.deadline)/2, time.Second))
	}
	spec.Tenant, spec.Priority = cmp.Or(spec.Tenant, p.parent.Tenant), cmp.Or(spec.Priority, p.parent.Priority)
	p.chunk.Add(&spec, store.ChildID(p.origin.Parent, p.made+p.chunk.Len()+1), p.origin)
	return true, nil
}

// late reports whether the page should be handed in although it has room.
func (p *page) late() bool { return time.Now().After(p.closes) }
