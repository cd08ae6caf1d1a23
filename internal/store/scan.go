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
	// after is the key of the last job that was passed.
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
	read := limit + 2
	if w.kind != "" {
		read = ChunkJobs
	}
	found, whole, err := w.read(ctx, q, read)
	for i := range found {
		matches := w.kind == "" || found[i].Kind == w.kind
		if matches && (len(jobs) == limit || bytes <= 0) {
			return jobs, nil
		}
		if w.after = w.key(&found[i]); matches {
			jobs, bytes = append(jobs, found[i]), bytes-found[i].Size
		}
	}
	w.ended = whole
	return jobs, err
}

func (w *walk) inLanes() bool { return w.views[0][0] == 'L' }

// key is what sorts a job. Jobs that share a member differ in their positions, which are kept as their deaths.
func (w *walk) key(j *Job) string {
	if w.inLanes() {
		return j.member[len(w.views[0]):]
	}
	return j.member[1:orderBytes] + string([]byte{j.Deaths, 0})
}

// read returns in order the jobs that follow, from up to so many members, and whether those were all.
func (w *walk) read(ctx context.Context, q *Queue, members int) (jobs []Job, whole bool, err error) {
	direction, after := 1, w.after
	if w.backwards {
		direction = -1
	}
	if !w.inLanes() && after != "" { // the last member is read again, since it may have more jobs
		if after = after[:min(orderBytes-1, len(after))]; w.backwards {
			after += "\xff"
		}
	}
	if State(w.views[0][0]).Public() == job.Completed {
		members = min(members, 250)
	}
	spans := make([]span, len(w.views))
	for i, view := range w.views {
		if spans[i] = (span{View: view, Limit: members, Backwards: w.backwards}); after != "" {
			spans[i].After = view + after
		}
	}
	if w.last, err = q.scan(ctx, nil, spans...); err != nil {
		return nil, false, err
	}

	all := slices.Concat(w.last.members...)
	if len(w.views) > 1 {
		slices.SortFunc(all, func(a, b string) int { return direction * cmp.Compare(a[1:], b[1:]) })
	}
	// Past that many, a view that was cut short may have members that come earlier.
	for _, member := range all[:min(members, len(all))] {
		first := len(jobs)
		for rest := member; rest != ""; {
			var j Job
			if rest = j.readMember(rest); rest != "" {
				rest = member[:orderBytes] + rest
			}
			if w.after == "" || direction*cmp.Compare(w.key(&j), w.after) > 0 {
				jobs = append(jobs, j)
			}
		}
		if w.backwards {
			slices.Reverse(jobs[first:])
		}
	}
	return jobs, len(all) < members, nil
}
