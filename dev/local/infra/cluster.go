package infra

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/dev/local"
)

const (
	clusterSize = 3
	slots       = 16384
)

// A Cluster is a Redis Cluster of three primaries.
type Cluster struct {
	URL   string // redis+cluster://first?addr=second&addr=third, for queue.Connect
	Addrs []string

	nodes []clusterNode
	moved map[int]int // slot to node, where it is no longer the first owner
}

type clusterNode struct {
	*redis.Client
	id, host, port string
}

// NewCluster starts a cluster and waits until every node serves.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	ctx := t.Context()
	c := &Cluster{moved: map[int]int{}}
	for i := range clusterSize {
		addr := local.OwnRedis(t, "--cluster-enabled", "yes").Addr
		node := clusterNode{Client: connect(t, addr)}
		node.host, node.port, _ = net.SplitHostPort(addr)
		var err error
		node.id, err = node.Do(ctx, "CLUSTER", "MYID").Text()
		check(t, err)

		var owned []int
		for slot := range slots {
			if firstOwner(slot) == i {
				owned = append(owned, slot)
			}
		}
		check(t, node.ClusterAddSlots(ctx, owned...).Err())
		check(t, node.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		for _, other := range c.nodes {
			check(t, node.ClusterMeet(ctx, other.host, other.port).Err())
		}
		c.nodes, c.Addrs = append(c.nodes, node), append(c.Addrs, addr)
	}
	for _, node := range c.nodes {
		local.Eventually(t, "the cluster to form", func() bool {
			return strings.Contains(node.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	}
	c.URL = "redis+cluster://" + c.Addrs[0] + "?addr=" + strings.Join(c.Addrs[1:], "&addr=")
	return c
}

func firstOwner(slot int) int { return slot * clusterSize / slots }

// MoveSlot migrates the slot of key to the next node while the cluster serves. Keys move one at a
// time, 20 ms apart, so that clients meet ASK and TRYAGAIN as well as MOVED. One move at a time.
func (c *Cluster) MoveSlot(ctx context.Context, key string) error {
	slot64, err := c.nodes[0].ClusterKeySlot(ctx, key).Result()
	if err != nil {
		return err
	}
	slot := int(slot64)
	owner, ok := c.moved[slot]
	if !ok {
		owner = firstOwner(slot)
	}
	next := (owner + 1) % clusterSize
	from, to := c.nodes[owner], c.nodes[next]
	setSlot := func(on clusterNode, state, id string) error {
		return on.Do(ctx, "CLUSTER", "SETSLOT", slot, state, id).Err()
	}

	if err := errors.Join(setSlot(to, "IMPORTING", from.id), setSlot(from, "MIGRATING", to.id)); err != nil {
		return err
	}
	for {
		keys, err := from.ClusterGetKeysInSlot(ctx, slot, 1).Result()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			break
		}
		if err := from.Do(ctx, "MIGRATE", to.host, to.port, "", 0, 30000, "KEYS", keys[0]).Err(); err != nil {
			return fmt.Errorf("migrate %s: %w", keys[0], err)
		}
		time.Sleep(20 * time.Millisecond)
	}
	// The new owner hears first, or for a moment the slot would have none.
	for _, node := range slices.Concat(c.nodes[next:], c.nodes[:next]) {
		if err := setSlot(node, "NODE", to.id); err != nil {
			return err
		}
	}
	c.moved[slot] = next
	return nil
}
