package fanout

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"strings"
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

	parent store.Suspendable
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
		// The saved place starts with the attempts spent, so that it no longer counts after an error.
		attempt, cursor := strconv.Itoa(parent.Note().Spent())+" ", ""
		if lastRead, ok := strings.CutPrefix(parent.Saved.State, attempt); ok && resumes {
			cursor = store.CursorAfter(lastRead)
		}
		for more := true; more; more = cursor != "" {
			page, err := q.Children(ctx, parent, store.ChildSet(which), cursor, readPage)
			if cursor = page.Next; err != nil {
				yield(job.Record{}, excuse(ctx, err))
				return
			}
			for i, record := range q.Records(page.Jobs) {
				// A loop whose body ignores ctx must still end with it.
				if err := ctx.Err(); err != nil {
					yield(job.Record{}, err)
					return
				}
				if !yield(record, nil) {
					return
				}
				if resumes {
					c.parent.Save(attempt+record.ID, i == len(page.Jobs)-1)
				}
			}
		}
	}
}

// excuse keeps a Redis that is down from spending the parent's attempts.
func excuse(ctx context.Context, err error) error {
	const retryIn = 5 * time.Second
	deadline, _ := ctx.Deadline()
	if ctx.Err() == nil && time.Now().Before(deadline) && errors.Is(err, queue.ErrUnavailable) {
		return &job.Verdict{Err: err, Free: true, Delay: retryIn}
	}
	return err
}
