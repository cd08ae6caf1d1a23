package main

import (
	"context"
	"strings"

	"github.com/stintjobs/stint/operators/rules"
	"github.com/stintjobs/stint/runner/queue"
)

// These catch misspelt names. None can be refused, since a runner may be about to be deployed.

// warnOfUnusedQueue returns the stats for further checks, and false if they can tell nothing.
func (c *cli) warnOfUnusedQueue(ctx context.Context, q *queue.Queue) (queue.Stats, bool) {
	s, err := q.Stats(ctx)
	if err == nil && rules.TickOf(s) == rules.NeverRun {
		c.note("warning: no invocation has ever run on queue %q; check its name", q.Name())
		return s, false
	}
	return s, err == nil
}

// warnOfUnknown takes an empty kind for none.
func (c *cli) warnOfUnknown(ctx context.Context, q *queue.Queue, kind string) {
	if s, ok := c.warnOfUnusedQueue(ctx, q); ok && kind != "" && !rules.Knows(s, kind) {
		c.note("warning: queue %q has no handler and no jobs of kind %q; check its name", q.Name(), kind)
	}
}

func (c *cli) warnOfUnhandled(ctx context.Context, q *queue.Queue, enqueued map[string]bool) {
	s, _ := c.warnOfUnusedQueue(ctx, q)
	var kinds []string
	for _, k := range s.Kinds {
		if enqueued[k.Kind] && rules.Unhandled(s, k) {
			kinds = append(kinds, k.Kind)
		}
	}
	if len(kinds) > 0 {
		c.note("warning: jobs will wait, since no recent runner has had a handler for: %s", brief(strings.Join(kinds, ", ")))
	}
}
