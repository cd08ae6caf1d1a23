package upgrade

import (
	"context"

	"github.com/vmihailenco/msgpack/v5"
)

// convertTotals makes the old present minute the new one, unless a new producer has begun to count its own.
func (s *step) convertTotals(ctx context.Context, totals, minute table[int64]) error {
	for what, n := range totals {
		s.add(field{row: totalsRow, name: what}, n)
	}
	var present struct {
		Minute table[int64] `msgpack:"minute"`
	}
	if err := s.row(ctx, totalsRow, &present); err != nil || minute == nil {
		return err
	}
	if present.Minute == nil {
		s.setIfMissing(field{row: totalsRow, name: "minute"}, minute)
		return nil
	}
	entry, err := msgpack.Marshal(minute)
	s.log("M", minute["start"]*ticketsPerMS, string(entry))
	return err
}

func (s *step) convertInvocations(ctx context.Context) (bool, error) {
	return true, s.convertLog(ctx, oldInvocationsKey, "I")
}

func (s *step) convertMinutes(ctx context.Context) (bool, error) {
	return true, s.convertLog(ctx, oldMinutesKey, "M")
}

// convertLog copies a list that has the newest entry first. Both formats encode the entries alike.
func (s *step) convertLog(ctx context.Context, list key, view string) error {
	entries, _, err := s.fetch(ctx, read{Read: "list", Key: list})
	for i, entry := range entries {
		s.log(view, int64(len(entries)-i), entry)
	}
	return err
}
