package upgrade

import (
	"github.com/stintjobs/stint/internal/store"
)

// write is a request of lua/write.lua, which explains the fields.
type write struct {
	store.Caller `msgpack:",inline"`
	Step         string   `msgpack:"step"`
	Next         string   `msgpack:"next"`
	Progress     progress `msgpack:"progress"`
	Last         bool     `msgpack:"last,omitempty"`

	// Rows are read with the script's first command.
	Rows    []string `msgpack:"rows,omitempty"`
	Changes []change `msgpack:"changes,omitempty"`

	RowsGone    []string `msgpack:"rowsGone,omitempty"`
	Records     []string `msgpack:"records,omitempty"`
	RecordsGone []string `msgpack:"recordsGone,omitempty"`
	States      []string `msgpack:"states,omitempty"`
	StatesGone  []string `msgpack:"statesGone,omitempty"`
	Members     []string `msgpack:"members,omitempty"`
	OldAdded    []string `msgpack:"oldAdded,omitempty"`
	OldRemoved  []string `msgpack:"oldRemoved,omitempty"`

	Held       []heldJobs `msgpack:"held,omitempty"`
	Throttles  []throttle `msgpack:"throttles,omitempty"`
	Tombstones tombstones `msgpack:"tombstones"`
	Keyed      []keyedJob `msgpack:"keyed,omitempty"`
	Overtaken  []string   `msgpack:"overtaken,omitempty"`

	wanted    map[string]bool
	positions map[field]int // in Changes
}

// field is a field of a row, or of a table in the row. Its name is a string or a number.
type field struct {
	row, table string
	name       any
}

// change merges a value into a field.
type change struct {
	_msgpack   struct{} `msgpack:",as_array"` //nolint:unused // the encoder reads the tag
	Row, Table string
	Name       any
	Merge      string
	Value      any
}

func (w *write) want(row string) {
	if w.wanted == nil {
		w.wanted, w.positions = map[string]bool{}, map[field]int{}
	}
	if !w.wanted[row] {
		w.wanted[row], w.Rows = true, append(w.Rows, row)
	}
}

// merge keeps one change for each field. If the step has one already, combine makes one value of the two.
func merge[T any](w *write, f field, how string, value T, combine func(T, T) T) {
	if i, ok := w.positions[f]; ok {
		w.Changes[i].Value = combine(w.Changes[i].Value.(T), value)
		return
	}
	w.want(f.row)
	w.positions[f], w.Changes = len(w.Changes), append(w.Changes, change{Row: f.row, Table: f.table, Name: f.name, Merge: how, Value: value})
}

func latter(_, value any) any { return value }

// set leaves out a zero, which format 2 stores as nothing.
func set[T comparable](w *write, f field, value T) {
	if value != *new(T) {
		merge[any](w, f, "set", value, latter)
	}
}

func (w *write) setIfMissing(f field, value any) { merge(w, f, "default", value, latter) }

func (w *write) add(f field, n int64) {
	if n != 0 {
		merge(w, f, "add", n, func(a, b int64) int64 { return a + b })
	}
}

func (w *write) atLeast(f field, n int64) {
	merge(w, f, "max", n, func(a, b int64) int64 { return max(a, b) })
}

func (w *write) atMost(f field, n int64) {
	merge(w, f, "min", n, func(a, b int64) int64 { return min(a, b) })
}

// file adds a member to format 2's index.
func (w *write) file(member string) { w.Members = append(w.Members, "0", member) }

// fileOld adds one to format 1's, where the conversion keeps its own views.
func (w *write) fileOld(member string) { w.OldAdded = append(w.OldAdded, "0", member) }
