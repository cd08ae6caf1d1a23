//go:build all

package systemtest

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/infra"
	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := infra.NewCluster(t)
	admin := connect(t, cluster.URL).(*redis.ClusterClient)
	shards := map[string]bool{}
	var queues []*queue.Queue
	for i := 0; len(shards) < len(cluster.Addrs); i++ {
		name := fmt.Sprint("queue-", i)
		shard, err := admin.MasterForKey(t.Context(), store.Keys(name)[0])
		check(t, err)
		if addr := shard.Options().Addr; !shards[addr] {
			shards[addr], queues = true, append(queues, openQueue(t, cluster.URL, queue.Config{Name: name}))
		}
	}
	for _, q := range queues {
		lifeCycle(t, q, newLedger(t))
	}

	t.Run("one runner serves every shard", func(t *testing.T) {
		s := newSite(t, queues[0], newLedger(t))
		app := handlers(s.receiver, s.ledger)
		s.deploy(runner.Serve(queues[1], app), runner.Serve(queues[2], app))
		for _, q := range queues {
			_, err := q.Enqueue(t.Context(), named(plain, q.Name()))
			check(t, err)
		}
		s.run()
		s.expectOnce(queues[0].Name(), queues[1].Name(), queues[2].Name())
	})

	t.Run("a slot moves under load", func(t *testing.T) {
		moving := queues[0]
		check(t, moving.Remove(t.Context()))
		f := newFleet(t, cluster.URL, migrate(t, local.DatabaseURL(t)), moving.Name())
		f.start(4)
		for range 2 {
			f.through(5000, func() { check(t, cluster.MoveSlot(t.Context(), store.Keys(moving.Name())[0])) })
		}
		f.audit()

		// This client has not heard of either move.
		check(t, moving.Remove(t.Context()))
		lifeCycle(t, moving, newLedger(t))
	})
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	sentinel := infra.NewSentinel(t)
	q := openQueue(t, sentinel.URL, queue.Config{Name: "cycle"})
	lifeCycle(t, q, newLedger(t))

	f := newFleet(t, sentinel.URL, migrate(t, local.DatabaseURL(t)), "load")
	f.start(4)
	f.through(10_000, func() { check(t, sentinel.Failover(t.Context())) })
	f.audit()

	lifeCycle(t, q, newLedger(t))
}

func TestTLSWithAPassword(t *testing.T) {
	t.Parallel()
	server, _ := infra.TLSRedis(t)
	lifeCycle(t, openQueue(t, server.URL, queue.Config{}), newLedger(t))
}

// A function thaws to find all of its connections closed. go-redis cannot always see that through TLS.
func TestAPoolOfClosedTLSConnectionsCostsNoCall(t *testing.T) {
	t.Parallel()
	server, _ := infra.TLSRedis(t)
	q := openQueue(t, server.URL, queue.Config{})
	client := (*store.Queue)(q).Client()
	var busy sync.WaitGroup
	for range 10 {
		busy.Go(func() {
			if err := client.Do(t.Context(), "BLPOP", "nothing", 1).Err(); !errors.Is(err, redis.Nil) {
				t.Error(err)
			}
		})
	}
	busy.Wait()
	check(t, server.Restart(t.Context(), local.Kill))

	s := newSite(t, q, newLedger(t))
	s.enqueue(named(plain, "thawed"))
	s.run()
	s.expect("thawed", job.Completed)
}

func TestAUserWithoutAdminCommands(t *testing.T) {
	t.Parallel()
	lifeCycle(t, openQueue(t, infra.RestrictedRedis(t).URL, queue.Config{}), newLedger(t))
}

// docs/hosts.md gives this rule.
func TestAUserWithOnlyTheCommandsThatStintNeeds(t *testing.T) {
	t.Parallel()
	server := local.OwnRedis(t, "--user", "default", "off", "--user", "app", "on", ">password", "~stint:*",
		"+eval", "+evalsha", "+time", "+unlink", "+info", "+ping", "+@hash", "+@list", "+@sortedset")
	q := openQueue(t, "redis://app:password@"+server.Addr, queue.Config{})
	lifeCycle(t, q, newLedger(t))
	check(t, q.Remove(t.Context()))
}

func TestPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	// Fewer server connections than clients, so that clients change places.
	pooled := func() string { return migrate(t, infra.NewPgBouncer(t, 3).URL) }
	lifeCycle(t, openQueue(t, local.RedisURL(t), queue.Config{Name: local.QueueName(t)}), openLedger(t, pooled()))

	f := newFleet(t, local.RedisURL(t), pooled(), local.QueueName(t))
	f.start(4)
	f.through(5000, func() {})
	f.audit()
}
