package upgrade

import (
	"context"

	"github.com/stintjobs/stint/internal/store"
)

// childrenView has each parent's live ('l'), ended ('e') and failed ('f') children, by sequence number.
// A retired child is in no other view. Families look their children up here, so it stays whole until the end.
const childrenView = "p"

// oldJob is one job of a group, and then what it becomes.
type oldJob struct {
	*group
	id  string
	seq int64
	// groupMember is set for a group's last job. With that job the group leaves the old index.
	groupMember string
	offset      int

	record  oldRecord
	note    store.Note
	childOf *oldFamily

	place  store.Place
	member string
}

// rows names the old rows that converting the job needs.
func (j *oldJob) rows() (names []string) {
	if j.parent != 0 {
		names = append(names, familyRow(j.parent))
	}
	if j.family {
		names = append(names, familyRow(j.seq))
	}
	if j.key != "" {
		names = append(names, j.keyRow())
	}
	if j.lock != "" {
		names = append(names, progressRow(j.lock))
	}
	return names
}

// chunk is a step that converts jobs.
type chunk struct {
	*step
	rows     map[string]string
	decoded  map[string]any
	families map[string]bool // those that it has converted, by key
	reserved reserved
}

// cached decodes a row that the chunk has read. A missing one is empty.
func cached[Row any](c *chunk, name string) (*Row, error) {
	row, ok := c.decoded[name].(*Row)
	if ok {
		return row, nil
	}
	row = new(Row)
	c.decoded[name] = row
	return row, decodeRow(name, c.rows[name], row)
}

// convertView converts the jobs in a view of the old index.
func convertView(view string) phase {
	return func(s *step, ctx context.Context) (bool, error) {
		members, _, err := s.members(ctx, oldIndexKey, view, s.Progress.After)
		if err != nil || len(members) == 0 {
			return true, err
		}
		c := &chunk{step: s, rows: map[string]string{}, decoded: map[string]any{}, families: map[string]bool{}}
		jobs, err := c.choose(view, members)
		if err != nil || len(jobs) == 0 {
			s.Progress.After = members[len(members)-1]
			return false, err
		}
		if jobs, err = c.readRows(ctx, jobs); err != nil {
			return false, err
		}
		ids := make([]string, len(jobs))
		for i := range jobs {
			ids[i] = jobs[i].id
		}
		records, states, err := s.fetch(ctx, read{Read: "jobs", Names: ids})
		for i := 0; i < len(jobs) && err == nil; i++ {
			j := &jobs[i]
			if s.Progress.Offset = j.offset + 1; j.groupMember != "" {
				if s.Progress.After, s.Progress.Offset = j.groupMember, 0; view != childrenView {
					s.OldRemoved = append(s.OldRemoved, j.groupMember)
				}
			}
			err = c.convert(ctx, j, records[i], states[i])
		}
		return false, err
	}
}

// Each group may have rows of its own to merge, or a job to replace. Counting it as this many bytes keeps a step to 400 groups.
const groupCost = stepBytes / 400

// choose returns as many of some members' jobs as a step takes.
func (c *chunk) choose(view string, members []string) (jobs []oldJob, _ error) {
	offset, bytes := c.Progress.Offset, 0
	for _, member := range members {
		g, err := groupOf(member)
		if err != nil {
			return nil, err
		}
		if view == childrenView && (!g.retired || member[len(view)+6] != 'e') {
			continue
		}
		for ; offset < len(g.ids); offset++ {
			if len(jobs) == stepJobs || bytes >= stepBytes {
				return jobs, nil
			}
			jobs = append(jobs, oldJob{group: g, id: g.ids[offset], seq: g.seq + int64(offset), offset: offset})
			bytes += g.size + g.noted + 4*len(g.ids[offset])
		}
		bytes += groupCost
		jobs[len(jobs)-1].groupMember, offset = member, 0
	}
	return jobs, nil
}

// readRows reads the rows that the jobs need. If those are large, it returns only the first jobs.
func (c *chunk) readRows(ctx context.Context, jobs []oldJob) ([]oldJob, error) {
	var names []string
	neededBy := map[string]int{} // the first job that needs each
	for i := range jobs {
		for _, name := range jobs[i].rows() {
			if _, ok := neededBy[name]; !ok {
				neededBy[name], names = i, append(names, name)
			}
		}
	}
	// The first job is converted however large its rows are.
	for read := 0; read < len(names); {
		if needs := neededBy[names[read]]; read > 0 && needs > 0 {
			return jobs[:needs], nil
		}
		values, err := c.someFields(ctx, rowsKey, names[read:])
		if err != nil {
			return nil, err
		}
		for _, value := range values {
			c.rows[names[read]] = value
			read++
		}
	}
	return jobs, nil
}
