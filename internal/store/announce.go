package store

import (
	"context"

	"github.com/stintjobs/stint/runner/job"
)

var announceScript = newScript("announce")

type announcement struct {
	envelope `msgpack:",inline"`
	Was      int64 `msgpack:"was"`
	Ticket   int64 `msgpack:"ticket"`
	At       Time  `msgpack:"at"`
}

// Announce returns a page of the cancelled jobs that it has not returned before, to any caller.
func (q *Queue) Announce(ctx context.Context) ([]Job, error) {
	var mark struct {
		Ticket int64 `msgpack:"announced"`
		At     Time  `msgpack:"announcedAt"`
	}
	rows, err := q.scan(ctx, []string{"Queue"})
	if err == nil {
		err = decodeRow(rows.rows[0], &mark)
	}
	if err != nil {
		return nil, err
	}

	w := walkOf(job.Cancelled, "", string((&Place{At: mark.At, Ticket: mark.Ticket + 1}).AppendTo(nil)[1:orderBytes]))
	w.backwards = false
	found, err := w.next(ctx, q, ChunkJobs, pageBytes)
	if err != nil {
		return nil, err
	}
	// At the end the mark moves to the present, which also passes cancelled jobs that have been deleted or retried.
	request := announcement{Was: mark.Ticket, Ticket: w.last.Ticket, At: w.last.Now}
	if !w.ended {
		request.Ticket, request.At = found[len(found)-1].Ticket, found[len(found)-1].At
	}
	jobs, err := q.fill(ctx, found, job.Cancelled)
	if err != nil {
		return nil, err
	}
	if reply, err := transition[acted](ctx, q, announceScript, &request); err != nil || reply.Count == 0 {
		return nil, err
	}
	return jobs, nil
}
