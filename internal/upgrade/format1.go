package upgrade

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/runner/job"
)

// Format 1's states that differ from format 2's.
const (
	oldWaiting = "w"
	oldActive  = "a"
)

// group is up to 100 jobs with consecutive sequence numbers that differ only in their ids and arguments.
// A member of format 1's index is a sort key, a packed group, and the key's length in two bytes.
type group struct {
	state string
	// at is a waiting or active group's turn, a delayed one's due time, or else when it got there.
	at  store.Time
	seq int64
	ids []string

	kind, tenant string
	priority     int
	// since is when it became ready.
	since store.Time
	// size and noted are the bytes of its largest arguments and of its largest note.
	size, noted int

	named, outbox bool
	// parent is the sequence number of its parent. family means that it is a parent itself.
	parent int64
	family bool
	key    string
	cut    bool
	// deaths counts the invocations that died holding it, and solo those of them that held nothing else.
	deaths, solo int
	// parked is the row of the tenant or the key that it waits for.
	parked              string
	retired, cancelling bool

	// lock is the token of the lock that holds an active group.
	lock string
}

// unpackGroup reads a list of twelve fields, and then the position and the value of each mark that the group has.
func unpackGroup(packed string) (*group, error) {
	g, ids := new(group), ""
	var since, claimed any // a time, or false
	fields := []any{&g.state, &g.at, &g.seq, new(int), &ids, &g.kind, &g.tenant, &g.priority, &since, &g.size, &g.noted, &claimed}
	marks := []any{&g.named, &g.outbox, &g.parent, &g.family, &g.key, &g.cut, &g.deaths, &g.solo, &g.parked, &g.retired, &g.cancelling}

	d := msgpack.GetDecoder()
	defer msgpack.PutDecoder(d)
	d.Reset(strings.NewReader(packed))
	d.UseLooseInterfaceDecoding(true)
	length, err := d.DecodeArrayLen()
	if err == nil {
		err = d.DecodeMulti(fields...)
	}
	for i := len(fields); i < length && err == nil; i += 2 {
		var mark int
		if mark, err = d.DecodeInt(); err != nil || mark < 1 || mark > len(marks) {
			return nil, fmt.Errorf("the group %q has an unknown mark", packed)
		}
		err = d.Decode(marks[mark-1])
	}
	if err == nil {
		err = msgpack.Unmarshal([]byte(ids), &g.ids)
	}
	if err != nil {
		return nil, fmt.Errorf("the group %q cannot be read: %w", packed, err)
	}
	switch since := since.(type) {
	case int64:
		g.since = store.Time(since)
	case uint64:
		g.since = store.Time(since)
	}
	return g, nil
}

// splitMember returns a member's sort key and its packed group.
func splitMember(member string) (sortKey, packed string) {
	end := len(member) - 2
	length := number(member[end:])
	return member[:length], member[length:end]
}

func joinMember(sortKey, packed string) string {
	return sortKey + packed + string(binary.BigEndian.AppendUint16(nil, uint16(len(sortKey))))
}

func groupOf(member string) (*group, error) {
	sortKey, packed := splitMember(member)
	g, err := unpackGroup(packed)
	if err == nil && g.state == oldActive {
		g.lock = sortKey[stagedKeyBytes:]
	}
	return g, err
}

func (g *group) ended() bool { return store.State(g.state[0]).Public().Ended() }

// oldRecord is a job's entry in the hash jobs.
type oldRecord struct {
	seq          int64
	enqueuedAt   store.Time
	kind, tenant string
	// body is the options and the arguments, which format 2 lays out in the same way.
	body string
}

// readRecord takes apart a state, a time, its group's first sequence number, the enqueue time, a priority,
// the kind, the tenant and the key, its position in that group, and its body.
func readRecord(record string) (r oldRecord, ok bool) {
	const fixedBytes = 1 + 6 + 6 + 6 + 4
	if len(record) < fixedBytes {
		return r, false
	}
	parts := strings.SplitN(record[fixedBytes:], "\x00", 4)
	if len(parts) < 4 || len(parts[3]) < 3 {
		return r, false
	}
	return oldRecord{
		seq: number(record[7:13]) + int64(parts[3][0]), enqueuedAt: store.Time(number(record[13:19])),
		kind: parts[0], tenant: parts[1], body: parts[3][1:],
	}, true
}

// oldEntry has the fields of a [store.Entry].
type oldEntry struct {
	Ending     job.Ending `msgpack:"ending"`
	At         store.Time `msgpack:"at"`
	DurationMS int64      `msgpack:"ms"`
	Spent      int        `msgpack:"spent"`
	Invocation string     `msgpack:"by"`
	Error      string     `msgpack:"error"`
	Stack      string     `msgpack:"stack"`
	Result     string     `msgpack:"result"`
}

// readNote returns the history in a job's entry in the hash states, as far as it can be read. It follows a state and a time.
func readNote(state string) (note store.Note) {
	const placeBytes = 1 + 6
	if len(state) <= placeBytes {
		return nil
	}
	for decoder := msgpack.NewDecoder(strings.NewReader(state[placeBytes:])); ; {
		var entry oldEntry
		if decoder.Decode(&entry) != nil || entry.Ending == "" {
			return note
		}
		note = append(note, store.Entry(entry))
	}
}

// table is a Lua table with names for keys. Lua packs an empty one as a list.
type table[V any] map[string]V

// DecodeMsgpack implements [msgpack.CustomDecoder].
func (t *table[V]) DecodeMsgpack(d *msgpack.Decoder) error {
	const emptyList = 0x90
	if code, err := d.PeekCode(); err == nil && code == emptyList {
		return d.Skip()
	}
	return d.Decode((*map[string]V)(t))
}

func decodeRow(name, row string, value any) error {
	if row == "" {
		return nil
	}
	if err := msgpack.Unmarshal([]byte(row), value); err != nil {
		return fmt.Errorf("the row %q cannot be read: %w", name, err)
	}
	return nil
}
