// Package fanout splits one large job into a child per item, and joins them again.
//
// The parent makes a page of children at a time. Each page is stored in one script with the cursor
// that follows it, so a fan-out spans any number of invocations and kills, and makes no child twice.
// Children run while paging goes on, and a final step runs when all of them have ended.
package fanout

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/stintjobs/stint/internal/running"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
)

const defaultWindow = 10_000

// Done is a fan-out's final step. It is retried like any handler. It may be nil, and the parent
// then completes if every child did, and fails otherwise.
type Done[Args any] func(ctx context.Context, args Args, children *Children) error

// Handle runs jobs of a kind as a fan-out over a keyset query.
//
// page returns some of the items that come after the given one, in order, and none at the end.
// It is first called with the zero Item. each runs once per item, as a job of the kind "KIND.item".
func Handle[Args, Item any](
	kind job.Kind[Args],
	page func(ctx context.Context, args Args, after Item) ([]Item, error),
	each func(ctx context.Context, item Item) error,
	done Done[Args],
	options ...Option,
) runner.Option {
	child := job.Kind[Item](kind + ".item")
	return runner.Options(From(kind, Keyset(page, child.New), done, options...), runner.Handle(child, each, configure(options).each...))
}

// HandleResult is [Handle] for items that have results, which it keeps for the final step.
func HandleResult[Args, Item, Result any](
	kind job.Kind[Args],
	page func(ctx context.Context, args Args, after Item) ([]Item, error),
	each func(ctx context.Context, item Item) (Result, error),
	done Done[Args],
	options ...Option,
) runner.Option {
	child := job.Kind[Item](kind + ".item")
	options = append([]Option{KeepResults()}, options...)
	return runner.Options(From(kind, Keyset(page, child.New), done, options...), runner.HandleResult(child, each, configure(options).each...))
}

// From runs jobs of a kind as a fan-out over any source. The children may be of any kinds
// on the same queue, fan-outs included, and need handlers of their own.
func From[Args any](kind job.Kind[Args], source Source[Args], done Done[Args], options ...Option) runner.Option {
	c := configure(options)
	return runner.Handle(kind, func(ctx context.Context, args Args) error {
		parent, ok := ctx.Value(running.Key{}).(store.Suspendable)
		if !ok {
			return job.Permanent(errors.New("a middleware dropped the handler's context"))
		}
		_, stored := parent.Stored()
		family := cmp.Or(stored.Saved, new(store.Family))
		children := &Children{Made: family.Made, Completed: family.Completed, Failed: family.Failed, parent: parent, kept: c.keep}
		switch {
		case family.Failure != "":
			return job.Permanent(fmt.Errorf("child %s failed, and the rest were cancelled", family.Failure))
		case !family.AllMade || family.Outstanding() > 0 || family.Retrying:
			return makePage(ctx, source, args, parent, family, c)
		case done != nil:
			return done(ctx, args, children)
		case children.Failed > 0:
			return job.Permanent(fmt.Errorf("%d of %d children failed", children.Failed, children.Made))
		}
		return nil
	}, c.parent...)
}

// Option tunes a fan-out.
type Option func(*config)

type config struct {
	window         int
	keep, failFast bool
	parent, each   []runner.KindOption
}

func configure(options []Option) *config {
	c := &config{window: defaultWindow}
	for _, option := range options {
		option(c)
	}
	return c
}

// Window sets how many children may be outstanding. Paging pauses there, and goes on
// when half of them have ended. The default is 10,000; the least is 1.
func Window(children int) Option { return func(c *config) { c.window = max(children, 1) } }

// KeepResults keeps completed children for as long as their parent, so that the final step can
// read them. Without it only failed ones are kept, and Redis's memory does not grow with the items.
func KeepResults() Option { return func(c *config) { c.keep = true } }

// FailFast makes the first child that fails for good cancel the others and fail the parent,
// without its final step.
func FailFast() Option { return func(c *config) { c.failFast = true } }

// Parent sets the options of the parent's kind. They apply to each page and to the final step.
func Parent(options ...runner.KindOption) Option {
	return func(c *config) { c.parent = append(c.parent, options...) }
}

// Each sets the options of the items' kind in [Handle] and [HandleResult].
func Each(options ...runner.KindOption) Option {
	return func(c *config) { c.each = append(c.each, options...) }
}
