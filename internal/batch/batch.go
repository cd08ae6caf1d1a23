// Package batch lets concurrent callers share a round trip, as a database's group commit does.
// Nobody waits for company: those who arrive while one round trip is under way make up the next.
package batch

import (
	"context"
	"slices"
	"sync"
)

// Size is how much a call adds to a round trip.
type Size struct{ Items, Bytes int }

// Group is the callers of one operation. Set its fields before the first call.
type Group[In, Out any] struct {
	// Most bounds a round trip, unless its first call is larger.
	Most Size
	// Send makes one round trip and returns an Out for each In. It calls take once, as late as it can,
	// so that callers who come while it waits for a connection are included.
	Send func(ctx context.Context, take func() []In) ([]Out, error)

	mu      sync.Mutex
	busy    bool
	waiting []*call[In, Out]
	// sent counts the callers who still wait for the round trip under way. cancel ends it when nobody needs it.
	sent   int
	cancel context.CancelFunc
}

type call[In, Out any] struct {
	ctx  context.Context //nolint:containedctx // the caller's, for its values
	in   In
	size Size
	out  Out
	err  error
	done chan struct{}
}

// Abandoned is the error of a caller whose context ended while it waited.
type Abandoned struct {
	Cause error
	// Sent means that the call may still take effect.
	Sent bool
}

func (a *Abandoned) Error() string { return a.Cause.Error() }
func (a *Abandoned) Unwrap() error { return a.Cause }

// Do sends in, along with whatever else is waiting. A caller who is alone makes the round trip itself.
func (g *Group[In, Out]) Do(ctx context.Context, in In, size Size) (out Out, err error) {
	if ctx.Err() != nil {
		return out, &Abandoned{Cause: context.Cause(ctx)}
	}
	g.mu.Lock()
	if !g.busy {
		g.busy = true
		g.mu.Unlock()
		defer g.handOver()
		outs, err := g.Send(ctx, func() []In { return []In{in} })
		if err != nil {
			return out, err
		}
		return outs[0], nil
	}
	c := &call[In, Out]{ctx: ctx, in: in, size: size, done: make(chan struct{})}
	g.waiting = append(g.waiting, c)
	g.mu.Unlock()

	select {
	case <-c.done:
		return c.out, c.err
	case <-ctx.Done():
		return out, &Abandoned{Cause: context.Cause(ctx), Sent: g.leave(c)}
	}
}

// leave withdraws a call if it still waits, and otherwise reports that it was sent.
func (g *Group[In, Out]) leave(c *call[In, Out]) (sent bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.Index(g.waiting, c); i >= 0 {
		g.waiting = slices.Delete(g.waiting, i, i+1)
		return false
	}
	select {
	case <-c.done:
	default:
		if g.sent--; g.sent == 0 {
			g.cancel()
		}
	}
	return true
}

// handOver has the callers who came meanwhile served on a goroutine, since none of them may outlast its own context.
func (g *Group[In, Out]) handOver() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.busy = len(g.waiting) > 0; g.busy {
		go func() {
			for g.serve() {
			}
		}()
	}
}

// serve makes one round trip, if anyone waits.
func (g *Group[In, Out]) serve() bool {
	g.mu.Lock()
	if g.busy = len(g.waiting) > 0; !g.busy {
		g.mu.Unlock()
		return false
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(g.waiting[0].ctx))
	defer cancel()
	g.cancel = cancel
	g.mu.Unlock()

	take := sync.OnceValue(g.take)
	outs, err := g.Send(ctx, func() []In {
		ins := make([]In, len(take()))
		for i, c := range take() {
			ins[i] = c.in
		}
		return ins
	})
	calls := take() // if Send failed before it took any, those who wait share its error
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, c := range calls {
		if c.err = err; err == nil {
			c.out = outs[i]
		}
		close(c.done)
	}
	return true
}

func (g *Group[In, Out]) take() []*call[In, Out] {
	g.mu.Lock()
	defer g.mu.Unlock()
	var n int
	for sum := (Size{}); n < len(g.waiting); n++ {
		sum = Size{sum.Items + g.waiting[n].size.Items, sum.Bytes + g.waiting[n].size.Bytes}
		if n > 0 && (sum.Items > g.Most.Items || sum.Bytes > g.Most.Bytes) {
			break
		}
	}
	calls := g.waiting[:n:n]
	if g.waiting, g.sent = g.waiting[n:], n; n == 0 {
		g.cancel()
	}
	return calls
}
