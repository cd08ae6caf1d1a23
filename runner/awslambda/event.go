package awslambda

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/stintjobs/stint/runner/job"
)

// event is what the cron function understands of its payload.
type event struct {
	enqueue         []job.Job
	queue           string
	migrate, doctor bool
	wakeDepth       int
}

// wakeField holds the place of a woken invocation in its chain, counted from 1.
const wakeField = "stint_wake"

// parseEvent takes anything that it does not know for a tick. A field that it knows must be right,
// since a mistake there would otherwise drop jobs in silence.
func parseEvent(payload []byte) (e event, err error) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(payload, &fields)

	var jobs []json.RawMessage
	err = cmp.Or(
		field(fields, "enqueue", &jobs, "an array of jobs"),
		field(fields, "migrate", &e.migrate, "true or false"),
		field(fields, "doctor", &e.doctor, "true or false"),
		field(fields, wakeField, &e.wakeDepth, "a whole number"),
	)
	if err != nil || len(jobs) == 0 {
		return e, err
	}
	e.enqueue = make([]job.Job, len(jobs))
	for i, raw := range jobs {
		if err := e.enqueue[i].UnmarshalJSON(raw); err != nil {
			return e, fmt.Errorf("enqueue[%d]: %w", i, err)
		}
	}
	err = field(fields, "queue", &e.queue, "a queue's name")
	return e, err
}

func field[T any](fields map[string]json.RawMessage, name string, target *T, want string) error {
	if raw, ok := fields[name]; ok && json.Unmarshal(raw, target) != nil {
		return fmt.Errorf("the event's %q must be %s", name, want)
	}
	return nil
}
