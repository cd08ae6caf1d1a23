package idempotency

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	maxGroupCalls = 1000
	maxGroupBytes = 1 << 20
	// groupLockTimeout is how long one locked row can hold up the others in its statement.
	groupLockTimeout = 50 * time.Millisecond
)

// group lets concurrent callers share a statement and its commit. Nobody waits for company:
// those who arrive while one statement is under way make up the next.
type group[In, Out any] struct {
	ledger *Ledger
	// send returns one Out for each In.
	send func(ctx context.Context, conn *pgx.Conn, lockWait time.Duration, in []In) ([]Out, error)

	mu   sync.Mutex
	line *line[In, Out] // nil while nobody is calling
}

// line is the callers that one goroutine serves. That goroutine ends with the last of them.
type line[In, Out any] struct {
	waiting []*call[In, Out]
	callers int // those who wait, and those whose statement is under way
	cancel  context.CancelFunc
}

type call[In, Out any] struct {
	in    In
	bytes int
	out   Out
	err   error
	done  chan struct{}
}

// do sends in, whose size is roughly the given bytes, along with whatever else is waiting.
func (g *group[In, Out]) do(ctx context.Context, in In, bytes int) (Out, error) {
	c := &call[In, Out]{in: in, bytes: bytes, done: make(chan struct{})}
	line := g.join(ctx, c)
	select {
	case <-c.done:
		g.leave(line, nil)
	case <-ctx.Done():
		var none Out
		if g.leave(line, c) {
			return none, unsent(context.Cause(ctx))
		}
		return none, unavailable(context.Cause(ctx))
	}
	if c.err == nil || errors.Is(c.err, ErrUnavailable) || errors.Is(c.err, ErrNotMigrated) {
		return c.out, c.err
	}
	// The row that was locked or rejected may be another caller's.
	var out Out
	err := g.ledger.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		outs, err := g.send(ctx, conn, lockTimeout, []In{in})
		if err == nil {
			out = outs[0]
		}
		return err
	})
	return out, err
}

func (g *group[In, Out]) join(ctx context.Context, c *call[In, Out]) *line[In, Out] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.line == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) //nolint:gosec // The last caller to leave cancels it.
		g.line = &line[In, Out]{cancel: cancel}
		go g.serve(ctx, g.line)
	}
	g.line.waiting = append(g.line.waiting, c)
	g.line.callers++
	return g.line
}

// leave reports whether it withdrew the abandoned call, if there is one, before that was sent.
func (g *group[In, Out]) leave(line *line[In, Out], abandoned *call[In, Out]) (withdrawn bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if abandoned != nil {
		if i := slices.Index(line.waiting, abandoned); i >= 0 {
			line.waiting, withdrawn = slices.Delete(line.waiting, i, i+1), true
		}
	}
	if line.callers--; line.callers == 0 {
		line.cancel()
		g.retire(line)
	}
	return withdrawn
}

func (g *group[In, Out]) retire(line *line[In, Out]) {
	if g.line == line {
		g.line = nil
	}
}

func (g *group[In, Out]) serve(ctx context.Context, line *line[In, Out]) {
	for more := true; more; {
		var calls []*call[In, Out]
		err := g.ledger.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			// Taken this late, the calls include those who came during the wait for a connection.
			calls = g.take(line)
			in := make([]In, len(calls))
			for i, c := range calls {
				in[i] = c.in
			}
			outs, err := g.send(ctx, conn, groupLockTimeout, in)
			for i, out := range outs {
				calls[i].out = out
			}
			return err
		})
		if _, noConn := errors.AsType[unsentError](err); noConn {
			calls = g.take(line)
		}
		for _, c := range calls {
			c.err = err
			close(c.done)
		}
		g.mu.Lock()
		if more = len(line.waiting) > 0; !more {
			g.retire(line)
		}
		g.mu.Unlock()
	}
}

func (g *group[In, Out]) take(line *line[In, Out]) []*call[In, Out] {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := 0
	for bytes := 0; n < min(len(line.waiting), maxGroupCalls) && bytes < maxGroupBytes; n++ {
		bytes += line.waiting[n].bytes
	}
	calls := line.waiting[:n:n]
	line.waiting = line.waiting[n:]
	return calls
}
