package store

import (
	"cmp"
	"context"
	"math/bits"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/stintjobs/stint/runner/job"
)

// Bounds on what one script stores.
const (
	ChunkJobs  = 1000
	ChunkBytes = 6 << 20
	groupJobs  = 100
)

// Batch is new jobs that Redis can keep as one group; see lua/lib/admit.lua.
type Batch struct {
	route  `msgpack:",inline"`
	Size   int      `msgpack:"size"`
	IDs    []string `msgpack:"ids"`
	Bodies []string `msgpack:"bodies"`
}

// route is what the jobs of a batch have in common.
type route struct {
	Kind     string `msgpack:"kind"`
	Tenant   string `msgpack:"tenant,omitempty"`
	Priority int    `msgpack:"priority,omitempty"`
	DelayMS  int64  `msgpack:"delay,omitempty"`
	At       Time   `msgpack:"at,omitempty"`
	Debounce string `msgpack:"debounce,omitempty"`
	Throttle string `msgpack:"throttle,omitempty"`
	WindowMS int64  `msgpack:"window,omitempty"`
	Named    bool   `msgpack:"named,omitempty"`
	Outbox   bool   `msgpack:"outbox,omitempty"`
	Again    bool   `msgpack:"again,omitempty"`
}

// Origin is what is stored with a job besides its spec.
type Origin struct {
	TraceParent  string
	ScheduledFor Time
	// Outbox makes a deleted job leave a tombstone. Again makes that tombstone refuse the job.
	Outbox, Again bool
}

// OriginOf returns the origin of jobs that are enqueued under ctx.
func OriginOf(ctx context.Context) Origin {
	span := trace.SpanContextFromContext(ctx)
	if !span.IsValid() {
		return Origin{}
	}
	return Origin{TraceParent: "00-" + span.TraceID().String() + "-" + span.SpanID().String() + "-" + span.TraceFlags().String()}
}

// Chunk is the new jobs for one script, in order.
type Chunk struct {
	Batches     []Batch
	Jobs, Bytes int
}

// Fits reports whether the chunk has room for a job.
func (c *Chunk) Fits(spec *job.Spec) bool {
	return c.Jobs < ChunkJobs && c.Bytes+len(spec.Args) <= ChunkBytes
}

// Add appends a valid job. If it has no id, it gets ownID, which must be new to the queue.
func (c *Chunk) Add(spec *job.Spec, ownID string, origin Origin) {
	r := route{
		Kind: spec.Kind, Tenant: spec.Tenant, Priority: spec.Priority, DelayMS: Millis(spec.Delay + spec.Debounce.Length),
		Debounce: spec.Debounce.Key, Throttle: spec.Throttle.Key, WindowMS: Millis(spec.Throttle.Length),
		Named: spec.ID != "", Outbox: origin.Outbox, Again: origin.Again,
	}
	if !spec.At.IsZero() {
		r.At = Time(max(spec.At.Add(time.Millisecond-1).UnixMilli(), 1))
	}
	o := options{
		Attempts: spec.Attempts, Delay: spec.Backoff.Delay, Max: spec.Backoff.Max, Jitter: spec.Backoff.Jitter,
		ScheduledFor: origin.ScheduledFor, TraceParent: origin.TraceParent,
	}
	c.append(Batch{route: r, Size: len(spec.Args), IDs: []string{cmp.Or(spec.ID, ownID)}, Bodies: []string{body(o, spec.Args)}})
}

// append adds a batch's jobs, to the last batch if they belong with it.
func (c *Chunk) append(b Batch) {
	c.Jobs += len(b.IDs)
	for _, body := range b.Bodies {
		c.Bytes += len(body)
	}
	if n := len(c.Batches); n > 0 && c.Batches[n-1].takes(&b) {
		last := &c.Batches[n-1]
		last.Size = max(last.Size, b.Size)
		last.IDs, last.Bodies = append(last.IDs, b.IDs...), append(last.Bodies, b.Bodies...)
		return
	}
	c.Batches = append(c.Batches, Batch{
		route: b.route, Size: b.Size, IDs: append([]string(nil), b.IDs...), Bodies: append([]string(nil), b.Bodies...),
	})
}

// A group's size stands for each of its jobs, so large ones join only those of about their own size.
func (b *Batch) takes(other *Batch) bool {
	sizeClass := func(size int) int { return bits.Len(uint(size) >> 10) }
	return b.route == other.route && b.Debounce == "" && b.Throttle == "" &&
		len(b.IDs)+len(other.IDs) <= groupJobs && sizeClass(b.Size) == sizeClass(other.Size)
}
