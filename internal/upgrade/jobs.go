package upgrade

import (
	"context"
	"math"
	"strings"

	"github.com/stintjobs/stint/internal/store"
)

// convert writes one job's record, state and member, and counts it wherever format 2 does.
// A job whose record someone has deleted stays without one, so that a runner reports it as lost.
func (c *chunk) convert(ctx context.Context, j *oldJob, record, state string) (err error) {
	var recorded bool
	if j.record, recorded = readRecord(record); recorded && j.named && j.record.seq != j.seq {
		c.add(field{row: totalsRow, name: "lost"}, 1) // and another job has taken its id
		return nil
	}
	j.note = readNote(state)
	note := j.note.Pack()
	if err := c.place(ctx, j, len(note)); err != nil {
		return err
	}

	place := string(j.place.AppendTo(nil))
	if recorded {
		c.Records = append(c.Records, j.id, place+sortable(j.record.enqueuedAt, 6)+j.record.body)
	} else if record != "" {
		c.RecordsGone = append(c.RecordsGone, j.id)
	}
	// A job that is as good as new needs no state, since its record has its place.
	if note != "" || j.place.State != store.InLane && j.place.State != store.Delayed {
		c.States = append(c.States, j.id, place+note)
	} else if state != "" {
		c.StatesGone = append(c.StatesGone, j.id)
	}
	c.add(field{row: queueRow, name: "records"}, 1)

	j.member = memberOf(&j.place, place, j.id)
	if !j.retired {
		c.tally(j)
	}
	if j.lock != "" {
		err = c.hold(j)
	} else if !j.retired {
		c.file(j.member)
		c.notice(j)
	}
	if err == nil {
		err = c.joinFamilies(ctx, j)
	}
	if err == nil && j.key != "" && !j.retired {
		err = c.enterKey(j, note)
	}
	return err
}

// place works out where a job stands in format 2. A waiting or active job keeps its group's turn.
func (c *chunk) place(ctx context.Context, j *oldJob, noteBytes int) (err error) {
	p := &j.place
	*p = store.Place{
		State: j.newState(), At: j.at, Ticket: j.seq, Size: len(j.record.body) + noteBytes,
		Priority: j.priority, Kind: j.kind, Tenant: j.tenant, Key: j.key,
		Marks: markIf(j.named, store.Named) | markIf(j.outbox, store.Outbox) | markIf(noteBytes > 0, store.Noted) | markIf(j.cut, store.Cut),
		// Format 2 takes every death after the second to have been alone.
		Deaths: uint8(min(min(j.deaths, 2)+j.solo, math.MaxUint8)),
	}
	switch {
	case inLine(p):
		p.Ticket, err = c.nextTicket(ctx, &c.reserved, j.since)
	case p.State == store.Cancelled && !j.retired:
		p.Ticket, err = c.nextTicket(ctx, &c.reserved, j.at)
	}
	if err != nil {
		return err
	}
	if err := c.findFamilies(ctx, j); err != nil {
		return err
	}
	if p.Parent != "" && j.ended() {
		p.State = p.State.OfChild()
	}
	return nil
}

func markIf(has bool, mark store.Marks) store.Marks {
	if has {
		return mark
	}
	return 0
}

func (g *group) newState() store.State {
	switch {
	case g.state != oldWaiting && g.state != oldActive:
		return store.State(g.state[0])
	case strings.HasPrefix(g.parked, "tenant:"):
		return store.TenantParked
	case g.parked != "":
		return store.KeyParked
	case g.deaths >= 2:
		return store.InSuspectLane
	case g.cut:
		return store.InCutOffLane
	}
	return store.InLane
}

func (c *chunk) tally(j *oldJob) {
	p, state := &j.place, string(j.place.State)
	if j.lock != "" {
		state = string(store.Held)
	}
	c.add(field{row: queueRow, name: state}, 1)
	c.add(field{row: c.kind(p.Kind), name: state}, 1)
	if j.ended() {
		c.add(field{queueRow, "bytes", state}, int64(p.Size))
	} else if inLine(p) {
		flow := string(p.AppendFlowRow(nil))
		c.add(field{row: flow, name: "jobs"}, 1)
		c.atLeast(field{row: flow, name: "turn"}, int64(p.At))
		c.add(field{row: string(p.AppendLevelRow(nil)), name: "jobs"}, 1)
	}
}

// notice tells the rows that know each view's first job of one that is in the index.
func (c *chunk) notice(j *oldJob) {
	p := &j.place
	switch gate := gateOf(p); {
	case gate != "":
		// The timer has the first exchange look at the gate, and work out when it opens.
		c.noticeParked(gate, p)
		c.timer("G", c.from.FrozenAt, gate)
	case inLine(p):
		c.noticeHead(p)
	default:
		c.atMost(field{queueRow, "first", string(p.State)}, int64(p.At))
	}

	if mark := &c.Progress; j.state == string(store.Cancelled) {
		c.atLeast(field{row: queueRow, name: "cancelled"}, p.Ticket)
		if j.at < mark.AnnouncedAt || j.at == mark.AnnouncedAt && j.seq < mark.AnnouncedSeq {
			c.atLeast(field{row: queueRow, name: "announced"}, p.Ticket)
			c.atLeast(field{row: queueRow, name: "announcedAt"}, int64(j.at))
		}
	}
}
