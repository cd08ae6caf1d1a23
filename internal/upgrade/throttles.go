package upgrade

import (
	"context"
	"strings"

	"github.com/stintjobs/stint/internal/store"
)

// throttle is a throttle's row, the job that holds it, and the row that it has within that job's tenant.
type throttle struct {
	Row       string `msgpack:"row"`
	ID        string `msgpack:"id"`
	TenantRow string `msgpack:"tenantRow,omitempty"`
}

// convertThrottles converts those of some rows that have format 1's timer. The others are converted, or a new producer's.
func (s *step) convertThrottles(ctx context.Context, names []string) error {
	var holders []string
	err := s.eachField(ctx, rowsKey, names, func(i int, row string) error {
		var old struct {
			ID    string `msgpack:"id"`
			Timer string `msgpack:"timer"`
		}
		err := decodeRow(names[i], row, &old)
		if old.Timer != "" {
			s.want(names[i])
			s.Throttles, holders = append(s.Throttles, throttle{Row: names[i], ID: old.ID}), append(holders, old.ID)
		}
		return err
	})
	if err != nil {
		return err
	}
	// A new producer may have taken an old row. Its record reads as well, since both formats have the kind and the tenant at the same offset.
	return s.eachField(ctx, jobsKey, holders, func(i int, record string) error {
		t := &s.Throttles[i]
		kind, key, _ := strings.Cut(strings.TrimPrefix(t.Row, "throttle:"), "\x00")
		if holder, ok := readRecord(record); ok && holder.kind == kind && holder.tenant != "" {
			t.TenantRow = store.ThrottleRow(kind, key, holder.tenant)
			s.want(t.TenantRow)
		}
		return nil
	})
}
