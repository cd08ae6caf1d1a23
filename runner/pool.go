package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/internal/store"
)

var (
	errExited    = errors.New("the handler ended its goroutine without returning")
	errAbandoned = errors.New("the handler ignored its context and was abandoned")
)

// pool runs an invocation's claimed tasks, in order, on up to Concurrency goroutines.
// A worker exits when nothing is waiting, so an idle pool has none.
type pool struct {
	inv *invocation
	// nudge wakes the invocation's loop when there may be a reason for an exchange.
	nudge   chan struct{}
	exiting sync.WaitGroup

	mu        sync.Mutex // also guards each visit's share of the tasks
	waiting   []*task
	workers   map[*worker]struct{}
	abandoned int
	// refill is the length of waiting at which it is time to claim more.
	refill int
	// ended counts the handlers that have returned.
	ended int
}

type worker struct {
	task  *task // nil between tasks
	floor int64 // its share of Runner.floor
}

func (p *pool) wake() {
	select {
	case p.nudge <- struct{}{}:
	default:
	}
}

// add queues tasks and starts workers for them. The caller holds the mutex.
func (p *pool) add(tasks []task) {
	for i := range tasks {
		p.waiting = append(p.waiting, &tasks[i])
	}
	for range min(len(tasks), p.inv.config.Concurrency-len(p.workers)) {
		p.spawn()
	}
}

func (p *pool) spawn() {
	w, share := new(worker), int64(1)
	if p.waiting[0].alone {
		share = wholeFloor
	}
	p.workers[w] = struct{}{}
	p.exiting.Add(1)
	go p.work(w, share)
}

func (p *pool) work(w *worker, share int64) {
	// Only runtime.Goexit, as in t.FailNow, leaves a task behind here.
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if _, ours := p.workers[w]; ours && w.task != nil {
			p.dismiss(w, errExited, time.Now())
		}
	}()

	// A suspect waits for the handlers of other invocations in this process, and they for it.
	// If the wait is cut short, next hands the tasks back.
	if p.inv.floor.Acquire(p.inv.handlers, share) == nil {
		w.floor = share
	}
	ctx, t := p.next(w, outcome{})
	for t != nil {
		ctx, t = p.next(w, t.run(context.WithValue(ctx, running.Key{}, t)))
	}
}

// next finishes the worker's task, if it has one, and gives it the next that may start.
// With none, the worker is gone.
func (p *pool) next(w *worker, o outcome) (context.Context, *task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ours := p.workers[w]; !ours {
		return nil, nil // it was abandoned
	}
	now := time.Now()
	if w.task != nil {
		p.finish(w.task, o, now)
		if o.hold {
			p.hold(w.task, now)
		}
		w.task = nil
	}
	for len(p.waiting) > 0 {
		t := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		if len(p.waiting) == p.refill {
			p.wake()
		}
		if o, ok := t.unstarted(now); ok || p.inv.handlers.Err() != nil {
			p.handBack(t, o, now)
			continue
		}
		var ctx context.Context
		t.started, w.task = now, t
		ctx, t.cancel = context.WithDeadline(p.inv.handlers, t.deadline())
		return ctx, t
	}
	p.remove(w)
	return nil, nil
}

func (p *pool) remove(w *worker) {
	delete(p.workers, w)
	p.inv.floor.Release(w.floor)
	p.exiting.Done()
	p.wake()
}

func (p *pool) handBack(t *task, o outcome, now time.Time) {
	if o.verdict == "" {
		o.verdict = store.Returned
	}
	p.finish(t, o, now)
}

func (p *pool) finish(t *task, o outcome, now time.Time) {
	t.over.Store(true)
	if t.cancel != nil {
		t.cancel()
		p.ended++
	}
	t.outcome = o
	if len(t.visit.finished) == 0 {
		t.visit.finishedSince = now
		p.wake()
	}
	t.visit.finished = append(t.visit.finished, t)
}

// dismiss settles a worker's task without the worker, and starts another in its place.
func (p *pool) dismiss(w *worker, err error, now time.Time) {
	p.finish(w.task, w.task.judge("", err, now), now)
	p.remove(w)
	if len(p.waiting) > 0 {
		p.spawn()
	}
}

// abandon gives up on the handlers for which overdue is true.
func (p *pool) abandon(now time.Time, overdue func(*task) bool) {
	for w := range p.workers {
		if w.task != nil && overdue(w.task) {
			p.abandoned++
			p.dismiss(w, errAbandoned, now)
		}
	}
}

// handBackIf returns the waiting tasks that match to the queue.
func (p *pool) handBackIf(now time.Time, matches func(*task) bool) {
	p.waiting = slices.DeleteFunc(p.waiting, func(t *task) bool {
		if !matches(t) {
			return false
		}
		p.handBack(t, outcome{}, now)
		return true
	})
}

// hold stops a kind in this invocation at once. Redis learns of it with the next exchange.
func (p *pool) hold(t *task, now time.Time) {
	p.handBackIf(now, func(other *task) bool { return other.handler == t.handler })
	t.visit.urgent = true
	p.wake()
}

// each calls fn for the tasks that have not finished.
func (p *pool) each(fn func(*task)) {
	for w := range p.workers {
		if w.task != nil {
			fn(w.task)
		}
	}
	for _, t := range p.waiting {
		fn(t)
	}
}

// freeSlots is how many more tasks could start at once.
func (p *pool) freeSlots() int {
	busy := len(p.waiting)
	for w := range p.workers {
		if w.task != nil {
			busy++
		}
	}
	return max(p.inv.config.Concurrency-busy, 0)
}

// checkpoint asks for a prompt exchange, which carries what a handler wants saved.
func (p *pool) checkpoint(v *visit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v.urgent = true
	p.wake()
}
