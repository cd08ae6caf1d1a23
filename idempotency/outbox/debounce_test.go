package outbox_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stintjobs/stint/runner/job"
)

// overtaken returns an open transaction with a debounced job, after a later one with its key has run.
func (f *fixture) overtaken() pgx.Tx {
	f.t.Helper()
	slow, box := f.begin()
	_, err := box.Enqueue(f.t.Context(), note.New("slow").Debounce("k", time.Hour))
	f.check(err)
	f.commit(note.New("quick").Debounce("k", time.Millisecond))
	f.Finish()
	f.want(1, "quick")
	return slow
}

func TestARunFollowsADebouncedJobThatCommitsLate(t *testing.T) {
	t.Parallel()
	for name, mishap := range map[string]struct{ beforeCommit, afterOffer func(*fixture) }{
		"plainly": {func(*fixture) {}, func(*fixture) {}},
		"after a round was killed": {func(f *fixture) {
			f.Exec(`UPDATE stint_outbox SET offered = false, next_offer_at = created_at`)
		}, func(*fixture) {}},
		"and Redis is lost": {func(*fixture) {}, func(f *fixture) {
			f.later()
			f.loseRedis()
			f.later()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			slow := f.overtaken()
			mishap.beforeCommit(f)
			f.check(slow.Commit(t.Context()))
			f.flush()
			mishap.afterOffer(f)
			f.Finish()
			f.later()
			f.want(0, "quick", "slow")
		})
	}
}

func TestARowOfAnEarlierReleaseIsReplacedOnlyWithinItsTenant(t *testing.T) {
	t.Parallel()
	f := setup(t)
	debounced := func(text, tenant string) job.Job {
		return note.New(text).Tenant(tenant).Debounce("k", time.Millisecond)
	}
	f.commit(debounced("a, replaced", "a"), debounced("b", "b"), debounced("a", "a"), debounced("c, replaced", "c"))
	f.Exec(`UPDATE stint_outbox SET debounce = regexp_replace(debounce, '\n[abc]$', '')`)
	f.commit(debounced("c", "c"), debounced("no tenant", ""))
	f.flush()
	f.Finish()
	f.later()
	f.want(0, "a", "b", "c", "no tenant")
}
