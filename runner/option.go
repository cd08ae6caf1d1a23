package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// Option adds something to a runner: a handler, a [Schedule], [Hooks], [Middleware] or another queue.
type Option interface {
	apply(r *Runner, s *served) error
}

type optionFunc func(r *Runner, s *served) error

func (f optionFunc) apply(r *Runner, s *served) error { return f(r, s) }

// Options makes one option of several.
func Options(options ...Option) Option {
	return optionFunc(func(r *Runner, s *served) error {
		for _, option := range options {
			if option == nil {
				return errors.New("an option is nil")
			}
			if err := option.apply(r, s); err != nil {
				return err
			}
		}
		return nil
	})
}

// Serve adds another queue, with its own handlers and schedules. Queues share the runner's
// concurrency in turn. Hooks, middleware, Before and After apply to all of them.
func Serve(q *queue.Queue, options ...Option) Option {
	return optionFunc(func(r *Runner, _ *served) error {
		if q == nil {
			return errors.New("the queue is nil")
		}
		if r.find(q.Name()) != nil {
			return fmt.Errorf("queue %q is served twice", q.Name())
		}
		s := &served{
			queue: q, store: (*store.Queue)(q), handlers: map[string]*handler{}, schedules: map[string]*schedule{},
			scheduleSpecs: map[string]string{},
		}
		s.limits = maps.Clone(s.store.Settings().Limits)
		r.served = append(r.served, s)
		return Options(options...).apply(r, s)
	})
}

// Middleware runs around every handler, the first given outermost. It must return
// what next returns, or an error of its own. [Current] gives it the job.
type Middleware func(ctx context.Context, next func(context.Context) error) error

func (m Middleware) apply(r *Runner, _ *served) error { //nolint:unparam // it implements Option
	r.middleware = append(r.middleware, m)
	return nil
}

// BeforeFunc is a duty at the start of every invocation. It has a quarter of the budget, 5 s at most.
// If it fails or panics, jobs still run, and Run returns its error.
type BeforeFunc func(ctx context.Context, queues []*queue.Queue) error

func (f BeforeFunc) apply(r *Runner, _ *served) error { //nolint:unparam // it implements Option
	r.before = append(r.before, f)
	return nil
}

// AfterFunc is a duty at the end of every invocation, idle ones too. It must return when ctx ends,
// which may be within a tenth of a second. Run returns its error, or its panic as one.
type AfterFunc func(ctx context.Context, report Report) error

func (f AfterFunc) apply(r *Runner, _ *served) error { //nolint:unparam // it implements Option
	r.after = append(r.after, f)
	return nil
}

// ErrUnknownQueue means that the runner does not serve a queue of that name.
var ErrUnknownQueue = errors.New("unknown queue")

// Check returns a [*job.FieldError] unless the runner has a handler for the job on that queue and
// the job's arguments have the handler's type, with no field that the type lacks.
// It is for jobs that arrive as JSON.
func (r *Runner) Check(queueName string, j job.Job) error {
	s := r.find(queueName)
	if s == nil {
		return fmt.Errorf("%w %.80q", ErrUnknownQueue, queueName)
	}
	spec, err := j.Spec()
	if err != nil {
		return err
	}
	h := s.handlers[spec.Kind]
	if h == nil {
		return &job.FieldError{Field: "kind", Err: fmt.Errorf("%q has no handler on queue %q", spec.Kind, queueName)}
	}
	return h.check(spec.Args)
}
