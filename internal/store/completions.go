package store

// bundleJobs is how many completed jobs share a member of the index; see lua/lib/bundles.lua.
const bundleJobs = 32

// completions is the completed jobs of one exchange, as settle.completions in lua/lib/settle.lua takes them.
type completions struct {
	At         Time       `msgpack:"at"`
	States     stringList `msgpack:"states"`
	Members    stringList `msgpack:"members"`
	Flows      []string   `msgpack:"flows"`
	FlowCounts numberList `msgpack:"flowCounts"`
	// Each of these has three numbers for a row: its position in the request's rows, a count, and one more.
	Kinds    tallies `msgpack:"kinds"`    // the bytes
	Children tallies `msgpack:"children"` // the same, for children by kind
	Levels   tallies `msgpack:"levels"`   // the last turn
	Tenants  tallies `msgpack:"tenants"`
	Families tallies `msgpack:"families"` // the largest size

	envelope *envelope
	flows    map[string]int // their positions in Flows
	// Children have a view, and so bundles, of their own.
	bundle, childBundle bundle
	scratch             []byte
}

type bundle struct {
	member []byte
	ticket int64
	jobs   uint8
}

func newCompletions(e *envelope, at Time, most int) *completions {
	c := &completions{At: at, envelope: e, flows: map[string]int{}}
	c.States.encoded, c.Members.encoded = make([]byte, 0, 128*most), make([]byte, 0, 64*most)
	return c
}

// add counts a job out of its lock, and builds its new state and its entry in the index.
func (c *completions) add(p *Place, id, note string) {
	c.countFlow(p.AppendFlowRow(c.scratch[:0]))
	turn := c.Levels.add(c.envelope.row(p.AppendLevelRow(c.scratch[:0])))
	*turn = max(*turn, int64(p.At))
	if p.Marks&Counted != 0 {
		c.Tenants.add(c.row("Tenant:", p.Tenant))
	}
	b := &c.bundle
	if p.State = Completed; p.Parent == "" {
		*c.Kinds.add(c.row("Kind:", p.Kind)) += int64(p.Size)
	} else {
		p.State, b = Completed.OfChild(), &c.childBundle
		*c.Children.add(c.row("Kind:", p.Kind)) += int64(p.Size)
		largest := c.Families.add(c.row("Family:", p.Parent))
		*largest = max(*largest, int64(p.Size))
	}

	if b.jobs == 0 {
		b.ticket = p.Ticket
	}
	p.At, p.Ticket, p.Deaths, p.Marks = c.At, b.ticket, b.jobs, p.Marks&^Counted
	c.States.add(append(c.scratch[:0], id...))
	place := p.AppendTo(c.scratch[:0])
	b.member = append(append(append(b.member, place[min(len(b.member), orderBytes):]...), id...), 0)
	place = append(place, note...)
	c.States.add(place)
	c.scratch = place
	if b.jobs++; b.jobs == bundleJobs {
		c.close(b)
	}
}

func (c *completions) row(prefix, name string) int {
	return c.envelope.row(append(append(c.scratch[:0], prefix...), name...))
}

func (c *completions) countFlow(name []byte) {
	i, ok := c.flows[string(name)]
	if !ok {
		i, c.Flows, c.FlowCounts = len(c.Flows), append(c.Flows, string(name)), append(c.FlowCounts, 0)
		c.flows[c.Flows[i]] = i
	}
	c.FlowCounts[i]++
}

func (c *completions) close(b *bundle) {
	if b.jobs > 0 {
		c.Members.add([]byte{'0'})
		c.Members.add(b.member)
		*b = bundle{member: b.member[:0]}
	}
}

// finish follows the last add. A few flows are read with the script's first command, which saves it one.
func (c *completions) finish() {
	const fewFlows = 20
	c.close(&c.bundle)
	c.close(&c.childBundle)
	if len(c.Flows) <= fewFlows {
		c.envelope.Rows = append(c.envelope.Rows, c.Flows...)
	}
}
