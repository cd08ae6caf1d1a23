package fanout

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// A final step that is killed repeats about this many children at most.
const readPage = 500

// Children is what a final step knows of its children, all of which have ended.
type Children struct {
	// Failed includes children that were cancelled or deleted.
	Made, Completed, Failed int

	parent store.Parent
	kept   bool
}

// All gives every child in the order in which they were made, with its arguments and its result
// or error. It needs [KeepResults]. Every attempt of the final step sees them all.
func (c *Children) All(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.EndedChildren, false)
}

// Failures gives the children that did not complete.
func (c *Children) Failures(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.FailedChildren, false)
}

// Resume is [Children.All] for a final step that may not fit in one invocation or in its timeout.
// It notes each child that the loop has been through, and after a cut-off, a timeout, a snooze or a kill
// it goes on from there, at no cost in attempts. So the loop must keep what it does somewhere durable,
// and after a kill may see the last second's children again. After an error it starts from the first child.
func (c *Children) Resume(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.EndedChildren, true)
}

// ResumeFailures is [Children.Resume] for the failures alone. A final step can use one of the two.
func (c *Children) ResumeFailures(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.FailedChildren, true)
}

func (c *Children) read(ctx context.Context, which queue.ChildSet, resumes bool) iter.Seq2[job.Record, error] {
	return func(yield func(job.Record, error) bool) {
		if which == queue.EndedChildren && !c.kept {
			yield(job.Record{}, job.Permanent(errors.New("completed children were not kept: give the fan-out fanout.KeepResults()")))
			return
		}
		q, parent := c.parent.Stored()
		listing := store.Listing{Parent: parent.ID, Which: string(which), Limit: readPage}
		if resumes {
			listing.Cursor = parent.Family.Reading
		}
		for more := true; more; {
			var jobs []store.Job
			var err error
			if jobs, listing.Cursor, more, err = q.List(ctx, listing); err != nil {
				yield(job.Record{}, excuse(ctx, err))
				return
			}
			for i, record := range q.Records(jobs) {
				// A loop whose body ignores ctx must still end with it.
				if err := ctx.Err(); err != nil {
					yield(job.Record{}, err)
					return
				}
				if !yield(record, nil) {
					return
				}
				if resumes {
					c.parent.ReadTo(store.CursorAfter(&jobs[i]), i == len(jobs)-1)
				}
			}
		}
	}
}

// excuse keeps a Redis that is down or full from spending the parent's attempts.
func excuse(ctx context.Context, err error) error {
	const retryIn = 5 * time.Second
	deadline, _ := ctx.Deadline()
	if ctx.Err() == nil && time.Now().Before(deadline) && (errors.Is(err, queue.ErrUnavailable) || errors.Is(err, queue.ErrFull)) {
		return &job.Verdict{Err: err, Free: true, Delay: retryIn}
	}
	return err
}
