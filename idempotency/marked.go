package idempotency

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/stintjobs/stint/runner/job"
)

// decodeMarked refuses to drop a column, since the effect would go ahead with a zero in its place.
func decodeMarked[M any](returned []byte) (marked M, err error) {
	if _, unwanted := any(marked).(None); unwanted {
		return marked, nil
	}
	if len(returned) == 0 {
		return marked, job.Permanent(fmt.Errorf("the effect takes a %T, but no mark returns a row: add RETURNING, or take idempotency.None", marked))
	}
	if err := errors.Join(json.Unmarshal(returned, &marked), unknownColumn[M](returned)); err != nil {
		return marked, job.Permanent(fmt.Errorf("the mark's row does not fit %T, which needs a field with the name or the json tag of each column: %w", marked, err))
	}
	return marked, nil
}

// unknownColumn looks at the columns' names alone, so a struct may still take part of a JSON column.
func unknownColumn[M any](returned []byte) error {
	var columns map[string]json.RawMessage
	if err := json.Unmarshal(returned, &columns); err != nil {
		return err
	}
	for name := range columns {
		columns[name] = nil
	}
	nulls, _ := json.Marshal(columns) // Names and nulls always encode.
	decoder := json.NewDecoder(bytes.NewReader(nulls))
	decoder.DisallowUnknownFields()
	// Any other error is a field's own objection to null.
	if err := decoder.Decode(new(M)); err != nil && strings.Contains(err.Error(), "unknown field") {
		return err
	}
	return nil
}
