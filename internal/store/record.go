package store

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/stintjobs/stint/runner/job"
)

// Group is jobs that Redis moves together; see lua/lib/groups.lua.
type Group struct {
	State      string     `msgpack:"state"`
	At         Time       `msgpack:"at"`
	Seq        int64      `msgpack:"seq"`
	IDs        string     `msgpack:"ids"` // packed
	Noted      bool       `msgpack:"noted"`
	Kind       string     `msgpack:"kind"`
	Tenant     string     `msgpack:"tenant"`
	Priority   int        `msgpack:"priority"`
	Parent     string     `msgpack:"parent"`
	Family     *Family    `msgpack:"family"`
	Invocation string     `msgpack:"invocation"`
	Progress   []Progress `msgpack:"progress"`

	// Only a claim sets these.
	Lane    string `msgpack:"lane"`
	Cut     bool   `msgpack:"cut"`   // it was cut off last time
	Solo    int    `msgpack:"solo"`  // how often it has died alone
	RatedMS int64  `msgpack:"rated"` // the shortest window of the rate limits that it was claimed under
	Times   `msgpack:",inline"`
}

// Family is a parent's view of its children; see lua/lib/families.lua.
type Family struct {
	Made      int    `msgpack:"made"`
	Completed int    `msgpack:"completed"`
	Failed    int    `msgpack:"failed"`
	AllMade   bool   `msgpack:"allMade"`
	Cursor    string `msgpack:"cursor"`
	Reading   string `msgpack:"reading"`
	Failure   string `msgpack:"failure"`
}

// Outstanding counts the children that have not ended.
func (f *Family) Outstanding() int { return f.Made - f.Completed - f.Failed }

// Job is one stored job. Its record and note are taken apart only when asked for.
type Job struct {
	*Group
	ID  string
	Seq int64

	header, options, args string
	note                  string
}

// The layout of a record: lua/lib/records.lua writes the header, and body the rest.
const (
	enqueuedOffset  = 13
	fixedHeaderSize = 23
	headerStrings   = 3
	placeSize       = 7
)

type options struct {
	Attempts     int           `msgpack:"attempts,omitempty"`
	Delay        time.Duration `msgpack:"delay,omitempty"`
	Max          time.Duration `msgpack:"max,omitempty"`
	Jitter       float64       `msgpack:"jitter,omitempty"`
	ScheduledFor Time          `msgpack:"for,omitempty"`
	TraceParent  string        `msgpack:"trace,omitempty"`
}

// body is the options' length in two bytes, the options, and the arguments.
func body(o options, args []byte) string {
	if o == (options{}) {
		return "\x00\x00" + string(args)
	}
	packed := pack(o)
	return string(binary.BigEndian.AppendUint16(nil, uint16(len(packed)))) + packed + string(args)
}

// setRecord leaves the job missing if the record is not one.
func (j *Job) setRecord(record string) {
	if len(record) < fixedHeaderSize {
		return
	}
	rest := record[fixedHeaderSize:]
	for range headerStrings {
		_, rest, _ = strings.Cut(rest, "\x00")
	}
	// One byte holds the job's place in its group, two the options' length.
	if len(rest) < 3 {
		return
	}
	if end := 3 + int(rest[1])<<8 + int(rest[2]); end <= len(rest) {
		j.header, j.options, j.args = record[:fixedHeaderSize], rest[3:end], rest[end:]
	}
}

// jobs pairs groups with the records and notes that came with them.
func (c contents) jobs(groups []Group) ([]Job, error) {
	jobs, states := make([]Job, 0, len(c.records)), c.states
	for g := range groups {
		group := &groups[g]
		var ids []string
		if err := decode(group.IDs, &ids); err != nil {
			return nil, err
		}
		for i, id := range ids {
			j := Job{Group: group, ID: id, Seq: group.Seq + int64(i)}
			record, _ := c.records[len(jobs)].(string)
			j.setRecord(record)
			if group.Noted {
				state, _ := states[0].(string)
				j.note, states = state[min(placeSize, len(state)):], states[1:]
			}
			jobs = append(jobs, j)
		}
	}
	return jobs, nil
}

// Missing reports whether someone has deleted or overwritten the job's record.
func (j *Job) Missing() bool { return j.header == "" }

// Args returns the job's arguments.
func (j *Job) Args() string { return j.args }

// NoteSize is the bytes of the job's history.
func (j *Job) NoteSize() int { return len(j.note) }

// Size is about how much memory the job holds.
func (j *Job) Size() int { return len(j.args) + len(j.note) }

// Entry is one element of a job's note.
type Entry struct {
	Ending     job.Ending `msgpack:"ending"`
	At         Time       `msgpack:"at"`
	DurationMS int64      `msgpack:"ms,omitempty"`
	Invocation string     `msgpack:"by,omitempty"`
	Error      string     `msgpack:"error,omitempty"`
	Stack      string     `msgpack:"stack,omitempty"`
	Spent      int        `msgpack:"spent,omitempty"` // attempts so far, if this entry spent one
	Result     string     `msgpack:"result,omitempty"`
}

func (e *Entry) resets() bool { return e.Ending == job.EndRetried || e.Ending == job.EndPage }

// Note is a job's history, oldest first.
type Note []Entry

const historyKept = 20

// Note returns the job's history.
func (j *Job) Note() Note {
	if j.note == "" {
		return nil
	}
	var note Note
	for decoder := msgpack.NewDecoder(strings.NewReader(j.note)); ; {
		var entry Entry
		if decoder.Decode(&entry) != nil {
			return note
		}
		note = append(note, entry)
	}
}

// Spent counts the attempts used since the job was enqueued, was retried by a caller, or stored a page.
func (n Note) Spent() int {
	for _, entry := range slices.Backward(n) {
		if entry.Spent > 0 || entry.resets() {
			return entry.Spent
		}
	}
	return 0
}

// With returns the note with one more entry and without its oldest ones.
// The new entry carries the count of attempts, so that dropping others loses nothing.
func (n Note) With(entry Entry) Note {
	if !entry.resets() {
		entry.Spent = max(entry.Spent, n.Spent())
	}
	n = append(slices.Clone(n[max(len(n)-historyKept+1, 0):]), entry)
	for i := range len(n) - 1 {
		n[i].Result = ""
	}
	return n
}

// Pack encodes the note. A script can add an entry by appending it.
func (n Note) Pack() string {
	var packed strings.Builder
	for i := range n {
		packed.WriteString(pack(&n[i]))
	}
	return packed.String()
}

var stateCodes = map[job.State]string{
	job.Waiting: "w", job.Delayed: "d", job.Active: "a", job.WaitingChildren: "k",
	job.Completed: "c", job.Failed: "f", job.Cancelled: "x",
}

func stateOf(code string) job.State {
	for state, c := range stateCodes {
		if c == code {
			return state
		}
	}
	return ""
}

// Record returns the job as users see it.
func (j *Job) Record(queue string) job.Record {
	return j.RecordAs(queue, stateOf(j.State), j.At, j.Note())
}

// RecordAs returns the job as users see it once it has reached another state, with another note.
func (j *Job) RecordAs(queue string, state job.State, at Time, note Note) job.Record {
	var o options
	if j.options != "" {
		_ = decode(j.options, &o) // unreadable options leave the kind's own in force
	}
	r := job.Record{
		ID: j.ID, Queue: queue, Kind: j.Kind, State: state, Args: rawJSON(j.args), Priority: j.Priority, Tenant: j.Tenant,
		ScheduledFor: o.ScheduledFor.Time(), AttemptsSpent: note.Spent(), Attempts: o.Attempts,
		Backoff:    job.Backoff{Delay: o.Delay, Max: o.Max, Jitter: o.Jitter},
		Invocation: j.Invocation, Parent: j.Parent, TraceParent: o.TraceParent,
	}
	if !j.Missing() {
		r.EnqueuedAt = Time(binary.BigEndian.Uint64([]byte("\x00\x00" + j.header[enqueuedOffset:enqueuedOffset+6]))).Time()
	}
	if state == job.Delayed {
		r.DueAt = at.Time()
	} else if state.Ended() {
		r.EndedAt = at.Time()
	}
	if f := j.Family; f != nil {
		r.Children = &job.Children{Made: f.Made, Completed: f.Completed, Failed: f.Failed, AllMade: f.AllMade}
	}
	for _, p := range j.Progress {
		if p.Seq == j.Seq {
			r.Progress = job.Progress{Done: p.Done, Total: p.Total}
		}
	}
	for _, e := range note[max(len(note)-historyKept, 0):] {
		r.History = append(r.History, job.Attempt{
			Ending: e.Ending, StartedAt: e.At.Time(), DurationMS: e.DurationMS, Invocation: e.Invocation, Error: e.Error, Stack: e.Stack,
		})
		if r.Result = rawJSON(e.Result); e.Error != "" || e.Ending == job.EndCompleted || e.Ending == job.EndPage {
			r.Error = e.Error
		}
	}
	return r
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}
