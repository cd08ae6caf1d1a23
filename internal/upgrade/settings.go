package upgrade

import (
	"context"
	"math"
	"strings"

	"github.com/stintjobs/stint/internal/store"
)

// oldScope is the row of the queue, a kind or a tenant. Its counts are left out, since the jobs are counted anew.
type oldScope struct {
	Paused bool      `msgpack:"paused"`
	Limit  *oldLimit `msgpack:"limit"`
	// Log has a time and a count for the starts inside a rate's window. Pending starts had yet to be confirmed.
	Log      []int64 `msgpack:"log"`
	Pending  int64   `msgpack:"pending"`
	WindowMS int64   `msgpack:"window"`

	// Only a kind has these.
	HeldUntil store.Time `msgpack:"heldUntil"`
	Expect    int64      `msgpack:"expect"`
	Typical   int64      `msgpack:"typical"`
}

// oldLimit has floats because format 1 took any number, and Lua made floats of the largest.
type oldLimit struct {
	Concurrency float64 `msgpack:"concurrency"`
	Rate        float64 `msgpack:"rate"`
	PerMS       int64   `msgpack:"per"`
}

func (l *oldLimit) clamped() store.Limit {
	if l == nil {
		return store.Limit{}
	}
	return store.Limit{Concurrency: int(min(l.Concurrency, math.MaxInt32)), Rate: int(min(l.Rate, math.MaxInt32)), PerMS: l.PerMS}
}

type oldQueue struct {
	oldScope    `msgpack:",inline"`
	TenantLimit *oldLimit    `msgpack:"tenantLimit"`
	Seen        store.Time   `msgpack:"seen"`
	Ticked      store.Time   `msgpack:"ticked"`
	Totals      table[int64] `msgpack:"totals"`
	Minute      table[int64] `msgpack:"minute"`
	// Announced is the Cancelled hook's cursor: the sort key of a group, and the sequence number that comes next.
	Announced struct {
		Key string `msgpack:"key"`
		To  int64  `msgpack:"to"`
	} `msgpack:"announced"`
}

func (s *step) convertQueue(ctx context.Context) (bool, error) {
	var old oldQueue
	if err := s.row(ctx, "queue", &old); err != nil {
		return false, err
	}
	s.RowsGone = []string{"queue"}
	s.convertScope(queueRow, &old.oldScope)
	set(&s.write, field{row: queueRow, name: "eachTenant"}, old.TenantLimit.clamped())
	set(&s.write, field{row: queueRow, name: "seen"}, old.Seen)
	set(&s.write, field{row: queueRow, name: "ticked"}, old.Ticked)
	if key, ok := strings.CutPrefix(old.Announced.Key, "x\x00"); ok {
		s.Progress.AnnouncedAt, s.Progress.AnnouncedSeq = store.Time(number(key[:6])), old.Announced.To
	}
	return true, s.convertTotals(ctx, old.Totals, old.Minute)
}

func (s *step) convertScope(row string, old *oldScope) {
	set(&s.write, field{row: row, name: "paused"}, old.Paused)
	set(&s.write, field{row: row, name: "limit"}, old.Limit.clamped())

	// Every lock has ended, so a pending start has happened by now if it ever will.
	rate, last := "Rate:"+row, int64(0)
	for log := append(old.Log, int64(s.from.FrozenAt), old.Pending); len(log) >= 2; log = log[2:] { //nolint:gocritic // old is not used again
		if at, count := log[0], log[1]; count > 0 {
			s.add(field{rate, "starts", at}, count)
			last = max(last, at)
		}
	}
	if last > 0 {
		s.expire(rate, store.Time(last+old.WindowMS+1))
	}
}

func (s *step) convertKind(name string, old *oldScope) {
	row := s.kind(name)
	s.convertScope(row, old)
	set(&s.write, field{row: row, name: "heldUntil"}, old.HeldUntil)
	set(&s.write, field{row: row, name: "expect"}, old.Expect)
	set(&s.write, field{row: row, name: "typical"}, old.Typical)
}

func (s *step) convertTenant(name string, old *oldScope) {
	row := "Tenant:" + name
	if s.convertScope(row, old); old.Paused || old.Limit.clamped() != (store.Limit{}) {
		s.list(row)
		s.add(field{row: queueRow, name: "ruledTenants"}, 1)
	}
}

// oldTurns is the row of a level, which has a clock, or of a flow, which has the turn of its last job.
type oldTurns struct {
	Clock int64 `msgpack:"clock"`
	Turn  int64 `msgpack:"turn"`
}

// convertTurns comes before the jobs, so that those which are enqueued meanwhile line up behind them.
// The old row's name has a signed priority, the kind, and for a flow the tenant.
func (s *step) convertTurns(sort, name string, old *oldTurns) {
	p := store.Place{Priority: int(int32(number(name[:4])))}
	p.Kind, p.Tenant, _ = strings.Cut(strings.TrimSuffix(name[4:], "\x00"), "\x00")
	if sort == "flow" {
		s.atLeast(field{row: string(p.AppendFlowRow(nil)), name: "turn"}, old.Turn)
	} else {
		s.atLeast(field{row: string(p.AppendLevelRow(nil)), name: "turn"}, old.Clock)
	}
}

// oldHandler is the heartbeat of the runners that handle a kind.
type oldHandler struct {
	Seen       store.Time `msgpack:"seen"`
	BudgetMS   int64      `msgpack:"budget"`
	BudgetSeen store.Time `msgpack:"budgetSeen"`
}

func (s *step) convertHandler(kind string, old oldHandler) {
	row := s.kind(kind)
	set(&s.write, field{row: row, name: "handled"}, old.Seen)
	set(&s.write, field{row: row, name: "budget"}, old.BudgetMS)
	set(&s.write, field{row: row, name: "budgetSeen"}, old.BudgetSeen)
}

func (s *step) convertSchedule(name string, old store.Schedule) {
	const forgottenMS = 90 * 24 * 3600 * 1000
	row := "Schedule:" + name
	for name, text := range map[string]string{"spec": old.Spec, "kind": old.Kind, "lastJob": old.LastJob} {
		set(&s.write, field{row: row, name: name}, text)
	}
	for name, at := range map[string]store.Time{"since": old.Since, "next": old.Next, "checked": old.Checked, "last": old.Last} {
		set(&s.write, field{row: row, name: name}, at)
	}
	s.list(row)
	s.expire(row, old.Checked+forgottenMS)
}
