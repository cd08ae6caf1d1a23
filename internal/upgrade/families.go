package upgrade

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/stintjobs/stint/internal/store"
)

// oldFamily is the row of a parent and its children.
type oldFamily struct {
	ID        string `msgpack:"id"`
	Seq       int64  `msgpack:"seq"`
	Made      int64  `msgpack:"made"`
	Completed int64  `msgpack:"completed"`
	Failed    int64  `msgpack:"failed"`
	ResumeAt  int64  `msgpack:"resumeAt"`
	// Cursor is how far paging has come, and Reading how far the final step has read.
	Cursor   string `msgpack:"cursor"`
	Reading  string `msgpack:"reading"`
	AllMade  bool   `msgpack:"allMade"`
	Keep     bool   `msgpack:"keep"`
	FailFast bool   `msgpack:"failFast"`
	Halted   bool   `msgpack:"halted"`
	Ended    bool   `msgpack:"ended"`
	Failure  string `msgpack:"failure"`
	// Sweep is "cancel", "retry" or "drop". A retry has passed the children before the sequence number SweptTo.
	Sweep   string `msgpack:"sweep"`
	SweptTo int64  `msgpack:"sweptTo"`
}

func familyRow(seq int64) string { return "family:" + sortable(seq, 6) }

// A child's id is its family's key, a dot and a number.
func keyOfChild(id string) string {
	key, _, _ := strings.Cut(id, ".")
	return key
}

func childMember(view, id string) string {
	return view + keyOfChild(id) + sortable(int64(len(id)), 1) + id
}

// findFamilies sets the keys of the family that a job belongs to and of the one that it heads.
func (c *chunk) findFamilies(ctx context.Context, j *oldJob) (err error) {
	if j.parent != 0 {
		if j.childOf, err = cached[oldFamily](c, familyRow(j.parent)); j.childOf.ID != "" {
			j.place.Parent = keyOfChild(j.id)
		}
	}
	if err != nil || !j.family {
		return err
	}
	// This is how format 1 made the prefix of its children's ids, so that later pages go on from the earlier ones.
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d\x00%d", c.q.Settings().Name, j.id, j.seq, j.record.enqueuedAt))
	j.place.Family = strings.ToLower(base32.StdEncoding.EncodeToString(sum[:10]))
	if j.record.enqueuedAt == 0 { // its record is gone
		var child string
		child, err = c.childBefore(ctx, j.seq, math.MaxInt64>>16)
		j.place.Family = cmp.Or(keyOfChild(child), j.place.Family)
	}
	return err
}

// joinFamilies enters a converted job in its families.
func (c *chunk) joinFamilies(ctx context.Context, j *oldJob) error {
	if key := j.place.Parent; key != "" {
		c.file(childMember("K", j.id))
		if j.ended() && j.state != string(store.Completed) {
			c.file(childMember("B", j.id))
		}
		if j.retired || !j.ended() {
			c.add(field{row: queueRow, name: "children"}, 1)
		}
		c.atLeast(field{row: "Family:" + key, name: "largest"}, int64(j.place.Size))
		if err := c.convertFamily(ctx, key, j.childOf); err != nil {
			return err
		}
	}
	if !j.family {
		return nil
	}

	row := "Family:" + j.place.Family
	old, err := cached[oldFamily](c, familyRow(j.seq))
	if err != nil {
		return err
	}
	if j.place.State == store.Suspended {
		set(&c.write, field{row: row, name: "suspended"}, j.member)
	}
	state, err := c.savedState(ctx, old, j.note)
	set(&c.write, field{row: row, name: "state"}, state)
	return cmp.Or(err, c.convertFamily(ctx, j.place.Family, old))
}

// convertFamily is done by every step that meets one of the family, with the same result.
// The parent may be gone, and then only the children know the key.
func (c *chunk) convertFamily(ctx context.Context, key string, old *oldFamily) error {
	if c.families[key] {
		return nil
	}
	c.families[key] = true
	row, sweep := "Family:"+key, old.Sweep
	if sweep == "drop" { // format 1's also cancels
		sweep = "delete"
	}
	for name, text := range map[string]string{"id": old.ID, "failure": old.Failure, "sweep": sweep} {
		set(&c.write, field{row: row, name: name}, text)
	}
	for name, n := range map[string]int64{"made": old.Made, "completed": old.Completed, "failed": old.Failed} {
		set(&c.write, field{row: row, name: name}, n)
	}
	for name, is := range map[string]bool{
		"allMade": old.AllMade, "keep": old.Keep, "failFast": old.FailFast, "halted": old.Halted, "ended": old.Ended, "dropped": sweep == "delete",
	} {
		set(&c.write, field{row: row, name: name}, is)
	}
	c.setIfMissing(field{row: row, name: "resumeAt"}, old.ResumeAt)
	if sweep != "" {
		c.file("S" + key)
	}
	if old.SweptTo == 0 {
		return nil
	}
	child, err := c.childBefore(ctx, old.Seq, old.SweptTo)
	if child != "" {
		set(&c.write, field{row: row, name: "sweptTo"}, childMember("B", child))
	}
	return err
}

// savedState is the cursor while a parent makes pages, and then its attempts and the last child that it has read.
func (c *chunk) savedState(ctx context.Context, old *oldFamily, note store.Note) (string, error) {
	if !old.AllMade {
		return old.Cursor, nil
	}
	var reading struct {
		To int64 `msgpack:"to"`
	}
	packed, err := base64.RawURLEncoding.DecodeString(old.Reading)
	if err = cmp.Or(err, decodeRow(familyRow(old.Seq), string(packed), &reading)); err != nil || reading.To == 0 {
		return "", err
	}
	child, err := c.childBefore(ctx, old.Seq, reading.To)
	if child == "" {
		return "", err
	}
	return strconv.Itoa(note.Spent()) + " " + child, err
}

// childBefore returns the id of the last of a parent's children before a sequence number, if the index has one.
func (c *chunk) childBefore(ctx context.Context, parent, seq int64) (id string, _ error) {
	var found int64
	for _, which := range []string{"l", "e"} {
		view := childrenView + sortable(parent, 6) + which
		members, _, err := c.fetch(ctx, read{Read: "last", Key: oldIndexKey, From: "[" + view, To: "(" + view + sortable(seq, 6)})
		if err != nil {
			return "", err
		}
		for _, member := range members {
			g, err := groupOf(member)
			if err != nil {
				return "", err
			}
			if g.seq > found {
				found, id = g.seq, g.ids[min(seq-g.seq, int64(len(g.ids)))-1]
			}
		}
	}
	return id, nil
}
