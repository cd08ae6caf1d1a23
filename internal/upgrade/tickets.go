package upgrade

import (
	"context"
	"math"

	"github.com/stintjobs/stint/internal/store"
)

// A waiting job's ticket must say when it became ready, a cancelled job's must grow with its end time, and no two
// may be the same. Thousands of jobs can share a millisecond, and new producers have taken some tickets already.
// So such groups are first moved to a view that sorts them by time, and then each job gets the next free ticket.
// Every other job's ticket is its sequence number, which is far below any that tells the time.
const (
	stagedView   = "Q"
	reservedView = "U"

	// A staged group's sort key is the view, the time and the sequence number. An active one's lock follows.
	stagedKeyBytes = 1 + 6 + 6
)

func (w *write) stage(g *group, packed, lock string) {
	at := g.since
	if g.ended() {
		at = g.at
	}
	w.fileOld(joinMember(stagedView+sortable(at, 6)+sortable(g.seq, 6)+lock, packed))
}

func stageView(view string) phase {
	return func(s *step, ctx context.Context) (bool, error) {
		members, ends, err := s.members(ctx, oldIndexKey, view, "")
		for _, member := range members {
			_, packed := splitMember(member)
			g, err := unpackGroup(packed)
			if err != nil {
				return false, err
			}
			s.stage(g, packed, "")
		}
		s.OldRemoved = members
		return ends, err
	}
}

// reserveTickets notes the tickets that new producers' jobs in one of format 2's views got before the freeze.
// It stops on reaching the end, since a steady producer would never let it read an empty chunk.
func reserveTickets(view string) phase {
	return func(s *step, ctx context.Context) (bool, error) {
		members, ends, err := s.members(ctx, viewsKey, view, s.Progress.After)
		for _, member := range members {
			if s.Progress.After = member; ticketOf(member) <= s.from.Ticket {
				s.fileOld(reservedView + sortable(ticketOf(member), 7))
			}
		}
		return ends, err
	}
}

// reserved is the reserved tickets, as far as a step has read them.
type reserved struct {
	tickets map[int64]bool
	upTo    int64
}

// nextTicket returns the first free ticket that follows the last one and is no earlier than a time.
func (s *step) nextTicket(ctx context.Context, known *reserved, at store.Time) (int64, error) {
	for ticket := max(s.Progress.Ticket+1, min(int64(at)*ticketsPerMS, s.from.Ticket)); ; ticket++ {
		if ticket > known.upTo {
			members, ends, err := s.members(ctx, oldIndexKey, reservedView, reservedView+sortable(ticket-1, 7))
			if err != nil {
				return 0, err
			}
			known.tickets, known.upTo = map[int64]bool{}, math.MaxInt64
			for _, member := range members {
				known.tickets[number(member[len(reservedView):])] = true
			}
			if !ends {
				known.upTo = number(members[len(members)-1][len(reservedView):])
			}
		}
		if !known.tickets[ticket] {
			s.Progress.Ticket = ticket
			return ticket, nil
		}
	}
}

// rescueOvertaken moves the jobs that new producers have replaced past the mark of the Cancelled hook.
func (s *step) rescueOvertaken(ctx context.Context) (bool, error) {
	const replacedView = "r"
	members, _, err := s.members(ctx, viewsKey, replacedView, s.Progress.After)
	for _, member := range members {
		if store.Time(number(member[1:7])) <= s.Progress.AnnouncedAt && ticketOf(member) <= s.from.Ticket {
			s.Overtaken, s.Progress.After = append(s.Overtaken, member), member
		}
	}
	return len(s.Overtaken) == 0, err
}
