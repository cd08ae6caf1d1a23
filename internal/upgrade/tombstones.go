package upgrade

import (
	"context"
	"strings"

	"github.com/stintjobs/stint/internal/store"
)

// tombstones is ids, and the state that each has unless it has been used again.
type tombstones struct {
	IDs  []string `msgpack:"ids,omitempty"`
	Were []string `msgpack:"were,omitempty"`
}

// One member of format 2's view lists many ids, which all stay taken for as long as the last of them.
const (
	idsPerMember = 200
	memberSpanMS = 60_000
)

func convertTombstones(oldView, view string) phase {
	return func(s *step, ctx context.Context) (bool, error) {
		members, _, err := s.members(ctx, oldIndexKey, oldView, "")
		var ids []string
		var first, last store.Time
		list := func() {
			if len(ids) > 0 {
				s.timer(view, last, strings.Join(ids, "\x00"))
			}
			ids = nil
		}
		for i := 0; i < len(members) && len(s.Tombstones.IDs) < stepJobs; i++ {
			g, err := groupOf(members[i])
			if err != nil {
				return false, err
			}
			if len(ids)+len(g.ids) > idsPerMember || g.at > first+memberSpanMS {
				list()
				first = g.at
			}
			ids, last, s.OldRemoved = append(ids, g.ids...), g.at, members[:i+1]
			for _, id := range g.ids {
				s.Tombstones.IDs, s.Tombstones.Were = append(s.Tombstones.IDs, id), append(s.Tombstones.Were, g.state+sortable(g.at, 6))
			}
		}
		list()
		return len(members) == 0, err
	}
}
