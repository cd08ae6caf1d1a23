package upgrade

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/stintjobs/stint/internal/store"
)

// A step converts no more than this, so that none holds Redis for long.
const (
	stepJobs  = 1000
	stepBytes = 2 << 20
)

// progress is where the next step starts.
type progress struct {
	Phase int `msgpack:"phase"`
	// After is the last member that the phase has passed, or its cursor in the rows.
	After string `msgpack:"after,omitempty"`
	// Offset counts the jobs of the next group that are converted already.
	Offset int `msgpack:"offset,omitempty"`
	// Found is set once a pass over the rows has changed one.
	Found bool `msgpack:"found,omitempty"`

	// Ticket is the last that an old job was given.
	Ticket int64 `msgpack:"ticket,omitempty"`
	// The Cancelled hook has had the jobs that sort before this time and sequence number.
	AnnouncedAt  store.Time `msgpack:"announcedAt,omitempty"`
	AnnouncedSeq int64      `msgpack:"announcedSeq,omitempty"`
}

// A phase fills in one step, and reports whether it has nothing more to do.
type phase func(s *step, ctx context.Context) (done bool, err error)

// An upgrade that was interrupted goes on at a position in this list, so a later release must keep the positions.
var phases = []phase{
	(*step).convertQueue,
	(*step).convertInvocations,
	(*step).convertMinutes,
	(*step).convertRows,

	// Waiting, active and cancelled jobs need tickets that tell the time; see tickets.go.
	reserveTickets("L"), reserveTickets("d"), reserveTickets("r"),
	stageView("w"), stageView("x\x00"),
	convertView(stagedView),

	convertView("d\x00"), convertView("k\x00"), convertView("c\x00"), convertView("f\x00"), convertView(childrenView),
	convertTombstones("t\x00", "T"), convertTombstones("z\x00", "Z"),

	(*step).rescueOvertaken,
	(*step).dropRows,
	(*step).finish,
}

// step is one chunk of the conversion: what it has read from, and what it is going to write.
type step struct {
	*upgrader
	write
	from format
}

// advance does the next step.
func (u *upgrader) advance(ctx context.Context) error {
	s := &step{upgrader: u, from: u.format}
	s.write = write{Caller: caller, Step: s.from.Step, Next: rand.Text(), Progress: s.from.Progress}
	p := &s.Progress
	if p.Phase >= len(phases) {
		return fmt.Errorf("%w: it has begun an upgrade that this program cannot finish", store.ErrNewerFormat)
	}
	done, err := phases[p.Phase](s, ctx)
	if err != nil {
		return err
	}
	if done {
		p.Phase, p.After, p.Offset, p.Found = p.Phase+1, "", 0, false
	}
	if _, err := u.call(ctx, writeScript, &s.write); err != nil || u.format.Step == s.Next {
		return err
	}
	return errOvertaken
}

// finish counts the sweeps that the families brought with them, and makes the queue format 2.
func (s *step) finish(ctx context.Context) (bool, error) {
	sweeps, err := s.count(ctx, viewsKey, "S")
	s.add(field{row: queueRow, name: "sweeps"}, sweeps)
	s.Last = true
	return true, err
}
