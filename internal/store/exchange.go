package store

import "context"

var (
	exchangeScript = newScript("exchange")
	fireScript     = newScript("fire")
	announceScript = newScript("announce")
)

// Exchange is an invocation's one call to Redis. lua/exchange.lua explains the fields.
type Exchange struct {
	Caller    `msgpack:",inline"`
	Open      bool              `msgpack:"open,omitempty"`
	LockForMS int64             `msgpack:"lockFor"`
	About     About             `msgpack:"about"`
	Settle    []Settlement      `msgpack:"settle,omitempty"`
	Want      Want              `msgpack:"want"`
	Limits    map[string]Limit  `msgpack:"limits,omitempty"`
	Unstarted int               `msgpack:"unstarted,omitempty"`
	Learned   map[string]Times  `msgpack:"learned,omitempty"`
	Progress  []Progress        `msgpack:"progress,omitempty"`
	Readings  []Reading         `msgpack:"readings,omitempty"`
	Arriving  bool              `msgpack:"arriving,omitempty"`
	Woken     bool              `msgpack:"woken,omitempty"`
	Fleet     int               `msgpack:"fleet,omitempty"`
	Stay      bool              `msgpack:"stay,omitempty"`
	LingerMS  int64             `msgpack:"linger,omitempty"`
	Stopped   string            `msgpack:"stopped"`
	Schedules map[string]string `msgpack:"schedules,omitempty"`
	Announces bool              `msgpack:"announces,omitempty"`
	Keep      Keep              `msgpack:"keep"`
}

// About identifies the invocation.
type About struct {
	ID       string `msgpack:"id"`
	BudgetMS int64  `msgpack:"budget"`
	UsedMS   int64  `msgpack:"used"`
}

// Want is what the runner can take; see lua/lib/claim.lua.
type Want struct {
	TimeoutsMS map[string]int64 `msgpack:"kinds"`
	Closed     map[string]bool  `msgpack:"closed,omitempty"`
	LeftMS     int64            `msgpack:"left"`
	Fresh      bool             `msgpack:"fresh,omitempty"`
	Slots      int              `msgpack:"slots"`
	AheadUS    int64            `msgpack:"ahead"`
	QuickUS    int64            `msgpack:"quick"`
	Jobs       int              `msgpack:"jobs"`
	Bytes      int              `msgpack:"bytes"`
	Suspects   string           `msgpack:"suspects,omitempty"`
}

// Lanes returns the names of all of a kind's lanes, for [Want.Closed].
func Lanes(kind string) []string { return []string{kind + "\x00n", kind + "\x00c", kind + "\x00s"} }

// Times is what runners have measured of a kind: a high quantile and the mean. Zero is unknown.
type Times struct {
	ExpectMS  int64 `msgpack:"expect,omitempty"`
	TypicalUS int64 `msgpack:"typical,omitempty"`
}

// Verdict is what becomes of a job that a lock held; see lua/lib/settle.lua.
type Verdict string

// The verdicts. Only Redis gives Cancelled.
const (
	Completed Verdict = "completed"
	Failed    Verdict = "failed"
	Retried   Verdict = "retried"
	Snoozed   Verdict = "snoozed"
	Returned  Verdict = "returned"
	CutOff    Verdict = "cut_off"
	Stepped   Verdict = "stepped"
	Lost      Verdict = "lost"
	Cancelled Verdict = "cancelled"
)

// Span is jobs with consecutive sequence numbers.
type Span struct {
	Seq   int64 `msgpack:"seq"`
	Count int   `msgpack:"count"`
}

// Holds reports whether the span includes a job.
func (s Span) Holds(seq int64) bool { return s.Seq <= seq && seq < s.Seq+int64(s.Count) }

// Settlement is one verdict on a span of jobs.
type Settlement struct {
	Span    `msgpack:",inline"`
	Verdict Verdict `msgpack:"verdict"`
	Note    string  `msgpack:"note,omitempty"`
	DelayMS int64   `msgpack:"delay,omitempty"`
	Hold    bool    `msgpack:"hold,omitempty"`
	Cut     bool    `msgpack:"cut,omitempty"` // the jobs still need a full allowance
	Reading string  `msgpack:"reading,omitempty"`
	Step    *Step   `msgpack:"step,omitempty"`
}

// Step is a parent's page of children; see lua/lib/families.lua.
type Step struct {
	Children []Batch `msgpack:"children,omitempty"`
	Cursor   string  `msgpack:"cursor,omitempty"`
	AllMade  bool    `msgpack:"allMade,omitempty"`
	ResumeAt int     `msgpack:"resumeAt,omitempty"`
	Keep     bool    `msgpack:"keep,omitempty"`
	FailFast bool    `msgpack:"failFast,omitempty"`
}

// Progress is what a running handler has reported.
type Progress struct {
	Seq   int64 `msgpack:"seq"`
	Done  int64 `msgpack:"done"`
	Total int64 `msgpack:"total"`
}

// Reading is how far a running final step has read its children.
type Reading struct {
	Seq     int64  `msgpack:"seq"`
	Reading string `msgpack:"reading"`
}

// Exchanged is the reply to an [Exchange].
type Exchanged struct {
	Now  Time `msgpack:"now"`
	Lost bool `msgpack:"lost"` // the lock was gone, and nothing was settled
	Open bool `msgpack:"open"` // the lock exists
	Full bool `msgpack:"full"` // the fleet has no room for this invocation

	Overruled []Settlement `msgpack:"overruled"`
	Recovered int          `msgpack:"recovered"`
	Groups    []Group      `msgpack:"groups"`
	Claimed   []Job        `msgpack:"-"`
	Alone     bool         `msgpack:"alone"`  // the one claimed job is a suspect
	Cancel    []Span       `msgpack:"cancel"` // held jobs that must stop

	More         bool          `msgpack:"more"`
	BacklogMS    int64         `msgpack:"backlog"`
	Pending      bool          `msgpack:"pending"` // upkeep is unfinished
	Unannounced  bool          `msgpack:"unannounced"`
	NextDue      Time          `msgpack:"nextDue"`
	NextSchedule Time          `msgpack:"nextSchedule"`
	NextExpiry   Time          `msgpack:"nextExpiry"`
	Schedules    []DueSchedule `msgpack:"schedules"`

	// These are set when the lock has ended.
	Waiting int  `msgpack:"waiting"`
	Failed  int  `msgpack:"failed"`
	Oldest  Time `msgpack:"oldest"`
}

// Exchange settles and claims. After an error it must be repeated unchanged, or the lock given up.
func (q *Queue) Exchange(ctx context.Context, request *Exchange) (*Exchanged, error) {
	reply, contents, err := call[Exchanged](ctx, q, exchangeScript, request)
	if err == nil {
		reply.Claimed, err = contents.jobs(reply.Groups)
	}
	return &reply, err
}

// DueSchedule is a schedule that is due, new (Next is 0) or changed (Spec differs).
type DueSchedule struct {
	Name    string `msgpack:"name"`
	Spec    string `msgpack:"spec"`
	Next    Time   `msgpack:"next"`
	Checked Time   `msgpack:"checked"` // nothing was due up to this time
	Since   Time   `msgpack:"since"`   // when it was first seen
}

// Firing moves one schedule on; see lua/fire.lua.
type Firing struct {
	Name      string  `msgpack:"name"`
	Spec      string  `msgpack:"spec"`
	Kind      string  `msgpack:"kind"`
	Since     Time    `msgpack:"since"`
	Was       Time    `msgpack:"was,omitempty"`
	Next      Time    `msgpack:"next"`
	Exclusive bool    `msgpack:"exclusive,omitempty"`
	Batches   []Batch `msgpack:"batches,omitempty"`
}

// Fire returns how many jobs it enqueued. declared has an entry for each of the runner's schedules.
func (q *Queue) Fire(ctx context.Context, firings []Firing, declared map[string]string) (int, error) {
	reply, _, err := transition[outcome](ctx, q, fireScript, &struct {
		Caller   `msgpack:",inline"`
		Firings  []Firing          `msgpack:"firings"`
		Declared map[string]string `msgpack:"declared"`
	}{Firings: firings, Declared: declared})
	return reply.Count, err
}

// Announce returns cancelled jobs that it has not returned before, and whether more may follow.
func (q *Queue) Announce(ctx context.Context) ([]Job, bool, error) {
	reply, contents, err := transition[page](ctx, q, announceScript, &struct {
		Caller `msgpack:",inline"`
		Limit  int `msgpack:"limit"`
	}{Limit: ChunkJobs})
	if err != nil {
		return nil, false, err
	}
	jobs, err := contents.jobs(reply.Groups)
	return jobs, reply.More, err
}

// Parent is what a fan-out needs of the running job. A handler's context holds one under running.Key.
type Parent interface {
	Stored() (*Queue, *Job)
	// Step has the page stored when the handler returns nil, in place of the job's completion.
	Step(step *Step)
	// ReadTo saves a final step's place, for a next attempt that this one is not to blame for.
	// The place goes with the next exchange, which soon brings forward.
	ReadTo(reading string, soon bool)
}
