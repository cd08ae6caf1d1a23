package runnertest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/internal/crash"
)

// step is the nth time that any job comes to a place.
type step struct {
	place crash.Step
	nth   int
}

func (s step) String() string { return fmt.Sprintf("%s #%d", s.place, s.nth) }

// fate counts a harness's steps and kills its invocation at one of them. The dead handler's deferred
// calls still run, so fate also keeps them from Redis and Postgres, which a killed process could not reach.
type fate struct {
	fatal step // the zero step never comes

	mu     sync.Mutex
	steps  []step
	visits map[crash.Step]int
	// died is for good, and dead lasts until the killed invocation has returned.
	died, dead bool
	sockets    []net.Conn
}

func newFate() *fate { return &fate{visits: map[crash.Step]int{}} }

// begin returns the context for one invocation, and a function to call once that has returned.
func (f *fate) begin(ctx context.Context) (context.Context, func()) {
	ctx, kill := context.WithCancelCause(ctx)
	var killed bool // outlasts f.dead, for any goroutine that a handler left behind
	dies := func(place crash.Step) bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !killed && f.pass(place) == f.fatal {
			killed, f.died, f.dead = true, true, true
			kill(crash.ErrKilled)
			for _, socket := range f.sockets {
				_ = socket.Close()
			}
		}
		return killed
	}
	return crash.With(ctx, dies), func() {
		kill(nil)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.dead = false
	}
}

func (f *fate) pass(place crash.Step) step {
	f.visits[place]++
	s := step{place, f.visits[place]}
	f.steps = append(f.steps, s)
	return s
}

func (f *fate) passed() []step {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.steps)
}

func (f *fate) hasDied() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.died
}

// mortal makes connections to Postgres that a death closes, which rolls their transactions back.
func (f *fate) mortal(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.dead {
			_ = socket.Close()
			return nil, crash.ErrKilled
		}
		f.sockets = append(f.sockets, socket)
		return socket, nil
	}
}

// ProcessHook implements [redis.Hook].
func (f *fate) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		f.mu.Lock()
		dead := f.dead
		f.mu.Unlock()
		if dead {
			return refusal{fmt.Errorf("ERR %w", crash.ErrKilled)}
		}
		return next(ctx, cmd)
	}
}

func (*fate) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*fate) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// refusal passes for an answer from Redis, so that the command is not sent again.
type refusal struct{ error }

func (refusal) RedisError() {}
