package store

import (
	"context"
	"sync"
	"time"
)

var (
	enqueueScript = newScript("enqueue")
	wakeScript    = newScript("wake")
)

const (
	// DefaultLinger is how long an invocation waits for a job that is about to be due.
	DefaultLinger = 2 * time.Second
	wakeTimeout   = 2 * time.Second
)

// Duplicate is a job that was not stored because another holds its id or its throttle.
type Duplicate struct {
	Position int    `msgpack:"position"` // in the chunk
	ID       string `msgpack:"id"`       // the other job's
	Live     bool   `msgpack:"live"`     // the other job has this id, and has not ended
}

type enqueued struct {
	Duplicates []Duplicate `msgpack:"duplicates"`
	Wake       bool        `msgpack:"wake"`
}

// Enqueue stores a chunk whole or not at all, and wakes an invocation if one is needed.
func (q *Queue) Enqueue(ctx context.Context, chunk *Chunk) ([]Duplicate, error) {
	reply, err := q.enqueues.do(ctx, chunk, q.store)
	if reply.Wake {
		q.wake(ctx)
	}
	return reply.Duplicates, err
}

func (q *Queue) store(ctx context.Context, chunk *Chunk) (enqueued, error) {
	request := struct {
		Caller  `msgpack:",inline"`
		Batches []Batch `msgpack:"batches,omitempty"`
		Fleet   int     `msgpack:"fleet,omitempty"`
		SoonMS  int64   `msgpack:"soon,omitempty"`
	}{Batches: chunk.Batches}
	if q.settings.Wake != nil {
		request.Fleet, request.SoonMS = q.settings.Fleet, Millis(DefaultLinger)
	}
	reply, _, err := transition[enqueued](ctx, q, enqueueScript, &request)
	return reply, err
}

// Wake starts an invocation, unless waking is off, one is on its way or has free slots, or the fleet is full.
// A failure is logged and no more: the next tick runs the jobs.
func (q *Queue) Wake(ctx context.Context) {
	if q.settings.Wake == nil {
		return
	}
	reply, _, err := transition[enqueued](ctx, q, wakeScript, &wakeRequest{Fleet: q.settings.Fleet})
	q.logFailedWake(ctx, err)
	if reply.Wake {
		q.wake(ctx)
	}
}

type wakeRequest struct {
	Caller `msgpack:",inline"`
	Fleet  int  `msgpack:"fleet"`
	Failed bool `msgpack:"failed,omitempty"`
}

func (q *Queue) wake(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
	defer cancel()
	err := q.settings.Wake(ctx)
	q.logFailedWake(ctx, err)
	// After a refusal the next enqueue may try again. After silence the wake may yet arrive,
	// and it stays counted for a few seconds, so that not every enqueue waits for one.
	if err != nil && ctx.Err() == nil {
		_, _, _ = transition[enqueued](ctx, q, wakeScript, &wakeRequest{Failed: true})
	}
}

func (q *Queue) logFailedWake(ctx context.Context, err error) {
	if err != nil {
		q.Logger().WarnContext(ctx, "no invocation was woken; jobs wait for the next tick", "queue", q.settings.Name, "error", err)
	}
}

// combiner lets small enqueues that arrive while one is under way share the next script.
type combiner struct {
	mu      sync.Mutex
	busy    bool
	waiting []*shared
}

// shared is one script's worth of combined enqueues.
type shared struct {
	chunk Chunk
	// ctx lasts while any caller still waits.
	ctx     context.Context //nolint:containedctx // the script's own
	cancel  context.CancelFunc
	callers int

	done  chan struct{}
	reply enqueued
	err   error
}

type storeFunc func(context.Context, *Chunk) (enqueued, error)

func (c *combiner) do(ctx context.Context, chunk *Chunk, store storeFunc) (enqueued, error) {
	if err := ctx.Err(); err != nil {
		return enqueued{}, err
	}
	if chunk.Jobs > groupJobs {
		return store(ctx, chunk)
	}
	s, offset := c.join(ctx, chunk)
	if s == nil {
		defer c.handOver(store)
		return store(ctx, chunk)
	}

	select {
	case <-s.done:
	case <-ctx.Done():
		c.leave(s)
		return enqueued{}, explain(ctx.Err())
	}
	own := enqueued{Wake: s.reply.Wake && offset == 0}
	for _, d := range s.reply.Duplicates {
		if d.Position -= offset; d.Position >= 0 && d.Position < chunk.Jobs {
			own.Duplicates = append(own.Duplicates, d)
		}
	}
	return own, s.err
}

// join adds the chunk to a script that waits its turn. It returns nil if the caller may go at once.
func (c *combiner) join(ctx context.Context, chunk *Chunk) (s *shared, offset int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.busy {
		c.busy = true
		return nil, 0
	}
	if n := len(c.waiting); n > 0 {
		s = c.waiting[n-1]
	}
	if s == nil || s.callers == 0 || s.chunk.Jobs+chunk.Jobs > ChunkJobs || s.chunk.Bytes+chunk.Bytes > ChunkBytes {
		s = &shared{done: make(chan struct{})}
		s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
		c.waiting = append(c.waiting, s)
	}
	s.callers++
	offset = s.chunk.Jobs
	for _, batch := range chunk.Batches {
		s.chunk.append(batch)
	}
	return s, offset
}

func (c *combiner) leave(s *shared) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.callers--; s.callers == 0 {
		s.cancel()
	}
}

// handOver starts the next waiting script, if there is one.
func (c *combiner) handOver(store storeFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy = len(c.waiting) > 0; !c.busy {
		return
	}
	s := c.waiting[0]
	c.waiting = c.waiting[1:]
	go func() {
		defer s.cancel()
		s.reply, s.err = store(s.ctx, &s.chunk)
		c.handOver(store)
		close(s.done)
	}()
}
