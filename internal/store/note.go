package store

import (
	"slices"
	"strings"

	"github.com/stintjobs/stint/runner/job"
)

// Entry is one element of a job's history.
type Entry struct {
	Ending     job.Ending
	At         Time
	DurationMS int64
	Spent      int // attempts so far, if the runner wrote this entry
	Invocation string
	Error      string
	Stack      string
	Result     string
}

// Note is a job's history, oldest first. It is stored as one entry after another, so a script can append to it.
type Note []Entry

const historyKept = 20

// An ending is stored as the letter at the same position.
const endingLetters = "ceptzuksxgr"

var endings = []job.Ending{
	job.EndCompleted, job.EndError, job.EndPanic, job.EndTimeout, job.EndSnoozed, job.EndCutOff,
	job.EndKilled, job.EndStalled, job.EndCancelled, job.EndPage, job.EndRetried,
}

func (e *Entry) resets() bool { return e.Ending == job.EndRetried || e.Ending == job.EndPage }

// Spent counts the attempts used since the job was enqueued, was retried by a caller, or stored a page.
func (n Note) Spent() int {
	for _, entry := range slices.Backward(n) {
		if entry.Spent > 0 || entry.resets() {
			return entry.Spent
		}
	}
	return 0
}

// With returns the note with one more entry, and without its oldest ones. The new entry carries the count
// of attempts, so dropping others loses nothing. If short is set, as it is for a full Redis, only the new one is kept.
func (n Note) With(entry Entry, short bool) Note {
	if !entry.resets() {
		entry.Spent = max(entry.Spent, n.Spent())
	}
	if short || len(n) == 0 {
		return Note{entry}
	}
	n = append(slices.Clone(n[max(len(n)-historyKept+1, 0):]), entry)
	for i := range len(n) - 1 {
		n[i].Result = ""
	}
	return n
}

// Pack encodes the note. moves.event in lua/lib/moves.lua writes the same layout.
func (n Note) Pack() string {
	packed := make([]byte, 0, 128)
	for i := range n {
		e := &n[i]
		packed = appendNumber(append(packed, endingLetters[slices.Index(endings, e.Ending)]), int64(e.At), 6)
		packed = appendNumber(appendNumber(packed, e.DurationMS, 4), int64(e.Spent), 4)
		packed = append(append(packed, e.Invocation...), 0)
		packed = append(appendNumber(packed, int64(len(e.Error)), 2), e.Error...)
		packed = append(appendNumber(packed, int64(len(e.Stack)), 2), e.Stack...)
		packed = append(appendNumber(packed, int64(len(e.Result)), 3), e.Result...)
	}
	return string(packed)
}

// Note returns the job's history, as far as it can be read.
func (j *Job) Note() (note Note) {
	rest := j.note
	next := func(bytes int64) (part string) {
		n := min(int(bytes), len(rest))
		part, rest = rest[:n], rest[n:]
		return part
	}
	for rest != "" && strings.Contains(endingLetters, rest[:1]) {
		e := Entry{Ending: endings[strings.Index(endingLetters, next(1))], At: Time(number(next(6)))}
		e.DurationMS, e.Spent = number(next(4)), int(number(next(4)))
		e.Invocation, rest, _ = strings.Cut(rest, "\x00")
		e.Error, e.Stack, e.Result = next(number(next(2))), next(number(next(2))), next(number(next(3)))
		note = append(note, e)
	}
	return note
}
