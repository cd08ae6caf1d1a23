package store

import (
	"testing"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/runner/job"
)

func TestAResentEnqueueIsRecognisedThoughItsJobsHaveRunAndGone(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	client, err := Connect(local.RedisURL(t))
	check(err)
	defer client.Close()
	q, err := New(client, Settings{Name: local.QueueName(t)}) // which keeps nothing
	check(err)

	var chunk Chunk
	chunk.Add(&job.Spec{Kind: "a"}, "generated", Origin{})
	_, err = q.Enqueue(t.Context(), &chunk)
	check(err)
	exchange := &Exchange{
		Lock: NewCaller(), LockForMS: 600_000,
		Want: Want{Kinds: []string{"a"}, Access: []string{"yy"}, CostsUS: []int64{0}, Slots: 1, Jobs: 1, Bytes: 1},
	}
	exchange.Lock.Call = 1
	claimed, err := q.Exchange(t.Context(), exchange)
	check(err)
	exchange.Lock.Call, exchange.Open = 2, true
	exchange.Settle = []Outcome{{Job: &claimed.Claimed[0], Verdict: Complete}}
	_, err = q.Exchange(t.Context(), exchange)
	check(err)
	_, err = q.Exchange(t.Context(), &Exchange{Lock: Caller{"tidier", 1}})
	check(err)

	q.callers[0].Call-- // so the next enqueue is the first one again, to the byte
	_, err = q.Enqueue(t.Context(), &chunk)
	check(err)
	stats, err := q.Stats(t.Context())
	if check(err); stats.Queue.Counts != (Counts{}) || stats.Totals.Completed != 1 {
		t.Errorf("the counts are %+v and the totals %+v, want one job run and none left", stats.Queue.Counts, stats.Totals)
	}
}
