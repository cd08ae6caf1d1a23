package store

import "context"

var fireScript = newScript("fire")

// Schedule is what Redis holds of a schedule; see lua/lib/schedules.lua. A new one has only its name.
type Schedule struct {
	Name    string `msgpack:"name"`
	Spec    string `msgpack:"spec"`
	Kind    string `msgpack:"kind"`
	Since   Time   `msgpack:"since"`
	Next    Time   `msgpack:"next"`
	Checked Time   `msgpack:"checked"`
	Last    Time   `msgpack:"last"`
	LastJob string `msgpack:"lastJob"`
}

// Firing moves one schedule on; see lua/fire.lua.
type Firing struct {
	Name      string `msgpack:"name"`
	Spec      string `msgpack:"spec"`
	Kind      string `msgpack:"kind"`
	Since     Time   `msgpack:"since"`
	Was       Time   `msgpack:"was,omitempty"`
	Next      Time   `msgpack:"next"`
	Exclusive bool   `msgpack:"exclusive,omitempty"`
	Jobs      *Chunk `msgpack:"-"`
}

// Fire returns how many jobs it enqueued.
func (q *Queue) Fire(ctx context.Context, firings []Firing) (int, error) {
	type offered struct {
		Firing `msgpack:",inline"`
		Offer  *offer `msgpack:"offer,omitempty"`
	}
	var request struct {
		envelope `msgpack:",inline"`
		Firings  []offered `msgpack:"firings"`
	}
	for _, f := range firings {
		request.row([]byte("Schedule:" + f.Name))
		if request.Firings = append(request.Firings, offered{Firing: f}); f.Jobs.Len() > 0 {
			request.Firings[len(request.Firings)-1].Offer = request.offer(f.Jobs)
		}
	}
	reply, err := transition[acted](ctx, q, fireScript, &request)
	return reply.Count, err
}
