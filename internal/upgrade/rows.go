package upgrade

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// scan returns the names of some of format 1's rows, and the cursor that follows them.
func (s *step) scan(ctx context.Context) (names []string, next string, err error) {
	cursor, names, err := s.fetch(ctx, read{Read: "names", From: cmp.Or(s.Progress.After, "0")})
	if err != nil {
		return nil, "", err
	}
	slices.Sort(names) // a scan may give a name twice
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "format" }), cursor[0], nil
}

// scanned moves the scan on, and reports whether a whole pass has found nothing to change.
// One pass would not be enough, because a cursor means something else to the server that takes over in a failover.
func (s *step) scanned(next string, changed bool) (done bool) {
	p := &s.Progress
	if p.After, p.Found = next, p.Found || changed; next != "0" {
		return false
	}
	done, p.Found = !p.Found, false
	return done
}

func sortOf(row string) string {
	sort, _, _ := strings.Cut(row, ":")
	return sort
}

// convertRows converts and deletes all rows but those that are converted with their jobs.
func (s *step) convertRows(ctx context.Context) (bool, error) {
	names, next, err := s.scan(ctx)
	if err != nil {
		return false, err
	}
	var wanted, throttles []string
	for _, name := range names {
		switch sortOf(name) {
		case "family", "key", "progress":
		case "caller", "limits", "paused": // receipts, and copies of what the scopes' own rows say
			s.RowsGone = append(s.RowsGone, name)
		case "throttle":
			throttles = append(throttles, name)
		default:
			wanted = append(wanted, name)
		}
	}
	if err := s.convertThrottles(ctx, throttles); err != nil {
		return false, err
	}

	rows, err := s.someFields(ctx, rowsKey, wanted)
	if err != nil {
		return false, err
	}
	for i, row := range rows {
		if err := s.convertRow(wanted[i], row); err != nil {
			return false, err
		}
		s.RowsGone = append(s.RowsGone, wanted[i])
		if len(s.Changes)+len(s.OldAdded) >= 4*stepJobs {
			rows = rows[:i+1]
			break
		}
	}
	if len(rows) < len(wanted) {
		s.Progress.Found = true
		return false, nil // the next step scans the same rows, and finds those that are left
	}
	return s.scanned(next, len(s.RowsGone)+len(s.Throttles) > 0), nil
}

func (s *step) convertRow(name, row string) error {
	switch sort, rest, _ := strings.Cut(name, ":"); sort {
	case "kind":
		return convertAs(name, row, func(old *oldScope) error { s.convertKind(rest, old); return nil })
	case "tenant":
		return convertAs(name, row, func(old *oldScope) error { s.convertTenant(rest, old); return nil })
	case "level", "flow":
		return convertAs(name, row, func(old *oldTurns) error { s.convertTurns(sort, rest, old); return nil })
	case "lock":
		return convertAs(name, row, func(old *oldLock) error { return s.convertLock(rest, old) })
	case "kinds":
		return convertEach(name, row, func(kind string, _ bool) { s.kind(kind) })
	case "handlers":
		return convertEach(name, row, s.convertHandler)
	case "schedules":
		return convertEach(name, row, s.convertSchedule)
	}
	return nil
}

func convertAs[Row any](name, row string, convert func(*Row) error) error {
	var old Row
	if err := decodeRow(name, row, &old); err != nil {
		return err
	}
	return convert(&old)
}

func convertEach[V any](name, row string, convert func(string, V)) error {
	var entries table[V]
	err := decodeRow(name, row, &entries)
	for name, entry := range entries {
		convert(name, entry)
	}
	return err
}

// dropRows deletes the rows that the jobs' conversion has read.
func (s *step) dropRows(ctx context.Context) (bool, error) {
	names, next, err := s.scan(ctx)
	s.RowsGone = slices.DeleteFunc(names, func(name string) bool { return sortOf(name) == "throttle" })
	return s.scanned(next, len(s.RowsGone) > 0), err
}
