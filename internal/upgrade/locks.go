package upgrade

import (
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/stintjobs/stint/internal/store"
)

type oldLock struct {
	Held     []string      `msgpack:"held"` // packed groups
	About    table[any]    `msgpack:"about"`
	Progress []oldProgress `msgpack:"progress"`
}

type oldProgress struct {
	Seq   int64 `msgpack:"seq"`
	Done  int64 `msgpack:"done"`
	Total int64 `msgpack:"total"`
}

// heldJobs is the jobs that a step adds to one lock.
type heldJobs struct {
	Row      string           `msgpack:"row"`
	Members  string           `msgpack:"members"`
	Progress []store.Progress `msgpack:"progress,omitempty"`
}

func lockRow(token string) string { return "Caller:" + token }

// convertLock makes an expired lock of one that holds jobs, and stages them. The first new invocation recovers them.
// A lock without jobs was not waited for, and leaves only its entry in the history.
func (s *step) convertLock(token string, old *oldLock) error {
	if len(old.Held) == 0 {
		if old.About["claimed"] == nil {
			return nil
		}
		old.About["stopped"] = "idle"
		entry, err := msgpack.Marshal(old.About)
		s.log("I", s.from.Ticket, string(entry))
		return err
	}

	s.setIfMissing(field{row: lockRow(token), name: "about"}, old.About)
	set(&s.write, field{row: lockRow(token), name: "annex"}, true)
	set(&s.write, field{"Locks", token, "expires"}, s.from.FrozenAt)
	for _, packed := range old.Held {
		g, err := unpackGroup(packed)
		if err != nil {
			return err
		}
		s.stage(g, packed, token)
	}
	if len(old.Progress) > 0 {
		s.setIfMissing(field{row: progressRow(token), name: "progress"}, old.Progress)
	}
	return nil
}

// progressRow keeps what a lock's handlers reported until their jobs have tickets.
func progressRow(token string) string { return "progress:" + token }

// hold adds a converted job to its lock.
func (c *chunk) hold(j *oldJob) error {
	row := lockRow(j.lock)
	i := slices.IndexFunc(c.Held, func(h heldJobs) bool { return h.Row == row })
	if i < 0 {
		i, c.Held = len(c.Held), append(c.Held, heldJobs{Row: row})
	}
	held := &c.Held[i]
	held.Members += j.member

	reported, err := cached[oldLock](c, progressRow(j.lock))
	for _, p := range reported.Progress {
		if p.Seq == j.seq {
			held.Progress = append(held.Progress, store.Progress{Ticket: j.place.Ticket, Done: p.Done, Total: p.Total})
		}
	}
	if j.cancelling {
		set(&c.write, field{row, "cancel", j.place.Ticket}, "cancelled by a caller")
	} else if j.parent != 0 && (j.childOf.ID == "" || j.childOf.Halted) {
		set(&c.write, field{row, "cancel", j.place.Ticket}, "cancelled with its parent")
	}
	return err
}
