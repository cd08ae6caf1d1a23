package idempotency

import (
	"encoding/json"
	"time"

	"github.com/stintjobs/stint/runner/job"
)

// origin is the job that started an effect. With its arguments, it is enough to enqueue that job again.
type origin struct {
	Queue      string       `json:"queue"`
	ID         string       `json:"id"`
	Kind       string       `json:"kind"`
	Tenant     string       `json:"tenant,omitempty"`
	Priority   int          `json:"priority,omitempty"`
	Attempts   int          `json:"attempts,omitempty"`
	Backoff    *job.Backoff `json:"backoff,omitempty"`
	Enqueued   int64        `json:"enqueued"` // Unix milliseconds; it tells apart jobs that reuse an id
	Invocation string       `json:"invocation,omitempty"`
}

func (a *attempt) origin() origin {
	r := a.job.Record()
	o := origin{
		Queue: r.Queue, ID: r.ID, Kind: r.Kind, Tenant: r.Tenant, Priority: r.Priority, Attempts: r.Attempts,
		Enqueued: r.EnqueuedAt.Round(time.Millisecond).UnixMilli(), Invocation: a.job.Invocation().ID,
	}
	if r.Backoff != (job.Backoff{}) {
		o.Backoff = new(r.Backoff)
	}
	return o
}

func (o origin) encode() []byte {
	encoded, _ := json.Marshal(o) // A queue accepts no backoff that cannot be encoded.
	return encoded
}

func (o origin) sameJob(stored []byte) bool {
	var other origin
	return json.Unmarshal(stored, &other) == nil && other.Queue == o.Queue && other.ID == o.ID && other.Enqueued == o.Enqueued
}
