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

// A final step that is cut off repeats at most this many children.
const readPage = 500

// Children is what a final step knows of its children, all of which have ended.
type Children struct {
	// Failed includes children that were cancelled or deleted.
	Made, Completed, Failed int

	parent store.Parent
	kept   bool
}

func (c *Children) outstanding() int { return c.Made - c.Completed - c.Failed }

// All gives every child in the order in which they were made, with its arguments and its result
// or error. It needs [KeepResults]. Every attempt of the final step sees them all.
func (c *Children) All(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.EndedChildren, false)
}

// Failures gives the children that did not complete.
func (c *Children) Failures(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.FailedChildren, false)
}

// Resume is [Children.All] for a final step that may not fit in one invocation. It saves its place
// after each page that the loop has been through, and after a cut-off, a snooze or a kill it goes on
// from there. So the loop must keep what it does somewhere durable, and may see up to a page again.
// After an error, which spends an attempt, it starts from the first child.
func (c *Children) Resume(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.EndedChildren, true)
}

// ResumeFailures is [Children.Resume] for the failures alone. A final step can use one of the two.
func (c *Children) ResumeFailures(ctx context.Context) iter.Seq2[job.Record, error] {
	return c.read(ctx, queue.FailedChildren, true)
}

func (c *Children) read(ctx context.Context, which queue.Brood, resumes bool) iter.Seq2[job.Record, error] {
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
			var records []job.Record
			var err error
			if records, listing.Cursor, more, err = q.List(ctx, listing); err != nil {
				yield(job.Record{}, unreadable(ctx, err))
				return
			}
			for _, record := range records {
				if !yield(record, nil) {
					return
				}
			}
			if resumes && len(records) > 0 {
				c.parent.ReadTo(listing.Cursor)
			}
		}
	}
}

// unreadable keeps an outage of Redis from spending the parent's attempts.
func unreadable(ctx context.Context, err error) error {
	if deadline, _ := ctx.Deadline(); errors.Is(err, queue.ErrUnavailable) && ctx.Err() == nil && time.Now().Before(deadline) {
		return &job.Verdict{Err: err, Free: true, Delay: time.Second}
	}
	return err
}
