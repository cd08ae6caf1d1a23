package store

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/stintjobs/stint/runner/job"
)

var scanScript = newScript("scan")

// span is part of a view of the index: up to Limit members after one, or before it when going backwards.
type span struct {
	View      string `msgpack:"view"`
	After     string `msgpack:"after,omitempty"`
	Limit     int    `msgpack:"limit"`
	Backwards bool   `msgpack:"backwards,omitempty"`
}

type scanRequest struct {
	envelope `msgpack:",inline"`
	Spans    []span `msgpack:"ranges,omitempty"`
	Probes   int    `msgpack:"probes,omitempty"`
}

// scanned is what Redis held at one moment; see lua/scan.lua.
type scanned struct {
	Now    Time  `msgpack:"now"`
	Ticket int64 `msgpack:"ticket"` // no later ticket had been given out
	Oldest Time  `msgpack:"oldest"`

	rows    []string
	members [][]string // of each span
}

func (q *Queue) scan(ctx context.Context, rows []string, spans ...span) (scanned, error) {
	return q.scanAs(ctx, &scanRequest{envelope: envelope{Rows: rows}, Spans: spans})
}

func (q *Queue) scanAs(ctx context.Context, request *scanRequest) (scanned, error) {
	reply, lists, err := call[scanned](ctx, q, scanScript, request)
	if err == nil {
		reply.rows, reply.members = lists[0], lists[1:]
	}
	return reply, err
}

// decodeRow leaves the value as it is if the row is missing.
func decodeRow[T any](row string, value *T) error {
	if row == "" {
		return nil
	}
	return decode(row, value)
}

// walk goes through the members of the jobs in one state, which may be spread over several views.
type walk struct {
	views     []string
	kind      string // if set, other kinds are passed over
	backwards bool
	// after is the last member that was passed, without its view.
	after string
	ended bool
	last  scanned
}

// walkOf starts after a cursor, if there is one. Ended jobs come newest first.
func walkOf(state job.State, kind, after string) *walk {
	switch {
	case state != job.Waiting:
		return &walk{views: strings.Split(lettersOf[state], ""), kind: kind, backwards: state.Ended(), after: after}
	case kind != "":
		return &walk{views: []string{"L" + kind + "\x00"}, after: after}
	}
	return &walk{views: []string{"L"}, after: after}
}

// next makes one call, and returns up to limit jobs, of about so many bytes. They have only their places and ids.
func (w *walk) next(ctx context.Context, q *Queue, limit, bytes int) (jobs []Job, err error) {
	spans, read := make([]span, len(w.views)), limit+1
	if w.kind != "" {
		read = ChunkJobs + 1
	}
	for i, view := range w.views {
		if spans[i] = (span{View: view, Limit: read, Backwards: w.backwards}); w.after != "" {
			spans[i].After = view + w.after
		}
	}
	if w.last, err = q.scan(ctx, nil, spans...); err != nil {
		return nil, err
	}

	members, prefix := slices.Concat(w.last.members...), len(w.views[0])
	if len(w.views) > 1 {
		slices.SortFunc(members, func(a, b string) int { return cmp.Compare(a[prefix:], b[prefix:]) })
		if w.backwards {
			slices.Reverse(members)
		}
	}
	// Past the first read members, a view that was cut short may have more that come earlier.
	for i, member := range members {
		var j Job
		j.readMember(member)
		matches := w.kind == "" || j.Kind == w.kind
		if i == read-1 || matches && (len(jobs) == limit || bytes <= 0) {
			return jobs, nil
		}
		if w.after = member[prefix:]; matches {
			jobs, bytes = append(jobs, j), bytes-j.Size
		}
	}
	w.ended = true
	return jobs, nil
}
