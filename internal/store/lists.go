package store

import (
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// stringList is a MessagePack array that is encoded as it is built, which saves a string for each element.
type stringList struct {
	length  int
	encoded []byte
}

func (l *stringList) add(element []byte) {
	l.length++
	if len(element) < 256 {
		l.encoded = append(l.encoded, msgpcode.Str8, byte(len(element)))
	} else {
		l.encoded = appendNumber(append(l.encoded, msgpcode.Str32), int64(len(element)), 4)
	}
	l.encoded = append(l.encoded, element...)
}

// EncodeMsgpack implements [msgpack.CustomEncoder].
func (l stringList) EncodeMsgpack(e *msgpack.Encoder) error {
	if err := e.EncodeArrayLen(l.length); err != nil {
		return err
	}
	_, err := e.Writer().Write(l.encoded)
	return err
}

// numberList is encoded without reflection, and as an empty array if it is nil.
type numberList []int64

// EncodeMsgpack implements [msgpack.CustomEncoder].
func (l numberList) EncodeMsgpack(e *msgpack.Encoder) error {
	err := e.EncodeArrayLen(len(l))
	for i := 0; i < len(l) && err == nil; i++ {
		err = e.EncodeInt(l[i])
	}
	return err
}

// tallies counts jobs by row. It is encoded as three numbers for each row.
type tallies struct {
	numbers numberList
	ends    []int32 // by position, where a row's numbers end, or 0 if it has none
}

// add counts one job for the row at a position, and returns the row's third number, which is the caller's to use.
func (t *tallies) add(position int) *int64 {
	t.ends = append(t.ends, make([]int32, max(position+1-len(t.ends), 0))...)
	if t.ends[position] == 0 {
		t.numbers = append(t.numbers, int64(position), 0, 0)
		t.ends[position] = int32(len(t.numbers))
	}
	i := t.ends[position] - 3
	t.numbers[i+1]++
	return &t.numbers[i+2]
}

// EncodeMsgpack implements [msgpack.CustomEncoder].
func (t tallies) EncodeMsgpack(e *msgpack.Encoder) error { return t.numbers.EncodeMsgpack(e) }
