package infra

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
	"github.com/stintjobs/stint/dev/local/proc"
)

// MasterName is what the sentinels call the primary.
const MasterName = "stint"

// A Sentinel is a primary and its replica, watched by three sentinels. It can fail over once.
type Sentinel struct {
	URL              string   // redis://first?master_name=stint&addr=second&addr=third, for queue.Connect
	Addrs            []string // the sentinels'
	Primary, Replica *local.Redis

	primary, replica *redis.Client
	sentinels        []*redis.Client
}

// NewSentinel starts the five servers and waits until they know one another.
func NewSentinel(t testing.TB) *Sentinel {
	t.Helper()
	ctx := t.Context()
	s := &Sentinel{Primary: local.OwnRedis(t, "--repl-diskless-sync-delay", "0")}
	host, port, _ := net.SplitHostPort(s.Primary.Addr)
	s.Replica = local.OwnRedis(t, "--replicaof", host, port)
	s.primary, s.replica = connect(t, s.Primary.Addr), connect(t, s.Replica.Addr)
	local.Eventually(t, "the replica to connect", func() bool { return replication(ctx, s.replica, "master_link_status") == "up" })

	for range 3 {
		addr := local.OwnRedis(t, "--sentinel").Addr
		sentinel := connect(t, addr)
		check(t, sentinel.Do(ctx, "SENTINEL", "MONITOR", MasterName, host, port, 2).Err())
		check(t, sentinel.Do(ctx, "SENTINEL", "SET", MasterName, "down-after-milliseconds", 2000, "failover-timeout", 4000).Err())
		s.sentinels, s.Addrs = append(s.sentinels, sentinel), append(s.Addrs, addr)
	}
	check(t, s.await(ctx, "slaves=1,sentinels=3"))
	s.URL = "redis://" + s.Addrs[0] + "?master_name=" + MasterName + "&addr=" + strings.Join(s.Addrs[1:], "&addr=")
	return s
}

// Failover holds writes until the replica has them all, kills the primary, and waits for the
// replica's promotion. So no acknowledged write is lost. For a failover that can lose some, call
// Primary.Down(local.Kill) and then AwaitPromotion.
func (s *Sentinel) Failover(ctx context.Context) error {
	if err := s.primary.Do(ctx, "CLIENT", "PAUSE", 60000, "WRITE").Err(); err != nil {
		return err
	}
	if err := proc.Poll(ctx, func() (bool, error) {
		offset := replication(ctx, s.primary, "master_repl_offset")
		return offset != "" && offset == replication(ctx, s.replica, "master_repl_offset"), nil
	}); err != nil {
		return fmt.Errorf("waiting for the replica to catch up: %w", err)
	}
	s.Primary.Down(local.Kill)
	return s.AwaitPromotion(ctx)
}

// AwaitPromotion waits until every sentinel names Replica as the primary.
func (s *Sentinel) AwaitPromotion(ctx context.Context) error {
	return s.await(ctx, "address="+s.Replica.Addr)
}

func (s *Sentinel) await(ctx context.Context, info string) error {
	for _, sentinel := range s.sentinels {
		if err := proc.Poll(ctx, func() (bool, error) {
			return strings.Contains(sentinel.Info(ctx, "sentinel").Val(), info), nil
		}); err != nil {
			return fmt.Errorf("waiting for the sentinels to report %s: %w", info, err)
		}
	}
	return nil
}

func replication(ctx context.Context, client *redis.Client, field string) string {
	return client.InfoMap(ctx, "replication").Item("Replication", field)
}
