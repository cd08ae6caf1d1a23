package systemtest

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// stutter sends every script twice, as a client does whose first reply was lost.
type stutter struct{}

func (stutter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (stutter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (stutter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); err != nil || !strings.HasPrefix(cmd.Name(), "eval") {
			return err
		}
		return next(ctx, cmd)
	}
}

func TestAnUpgradeWhoseCallsAreAllResent(t *testing.T) {
	t.Parallel()
	format1.check(t, stutter{})
}
