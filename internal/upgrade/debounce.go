package upgrade

import "github.com/stintjobs/stint/internal/store"

// oldKey is the row of a debounce key, which in format 1 all tenants shared.
type oldKey struct {
	Newest string `msgpack:"newest"`
}

func (g *group) keyRow() string { return "key:" + g.kind + "\x00" + g.key }

// keyedJob is an old job with a debounce key; see the function keyed in lua/write.lua.
type keyedJob struct {
	Gate       string     `msgpack:"gate"`
	Member     string     `msgpack:"member"`
	Note       string     `msgpack:"note"`
	EnqueuedAt store.Time `msgpack:"enqueuedAt"`
	Newest     string     `msgpack:"newest"`
	Direct     bool       `msgpack:"direct,omitempty"`
	Waits      bool       `msgpack:"waits,omitempty"`
}

// enterKey is for ended jobs too. One that an old runner has run makes a new producer's earlier job stale.
func (c *chunk) enterKey(j *oldJob, note string) error {
	old, err := cached[oldKey](c, j.keyRow())
	keyed := keyedJob{Gate: j.place.KeyRow(), Member: j.member, EnqueuedAt: j.record.enqueuedAt, Newest: old.Newest, Direct: !j.outbox}
	switch {
	case j.ended():
	case j.lock != "" || j.family:
		set(&c.write, field{row: keyed.Gate, name: "holder"}, j.id)
	default:
		keyed.Waits, keyed.Note = true, note
	}
	set(&c.write, field{row: c.kind(j.kind), name: "keyed"}, true)
	c.want(keyed.Gate)
	c.Keyed = append(c.Keyed, keyed)
	return err
}
