package store

import (
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Extension is another package's script. Like this package's own, it follows the prelude and may require modules of lua/lib.
type Extension func() *redis.Script

// NewExtension links a script when it is first run.
func NewExtension(main string) Extension {
	return sync.OnceValue(func() *redis.Script { return redis.NewScript(link(main)) })
}

// Run sends a request to the script, which gets more keys after the queue's own. It decodes
// the reply, and returns the lists that follow it, with "" for what is missing.
func (e Extension) Run(ctx context.Context, q *Queue, moreKeys []string, request, reply any) (lists [][]string, _ error) {
	return run(ctx, q, script(e), slices.Concat(q.keys, moreKeys), []any{pack(request)}, &reply)
}
