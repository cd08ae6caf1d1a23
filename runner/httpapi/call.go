package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

const (
	maxBodyBytes = 5 << 20
	maxPage      = 1000
	// replyTime is what long work leaves of a request's deadline, to answer in.
	replyTime = 500 * time.Millisecond
)

// call is one request that has found its route.
type call struct {
	*http.Request
	w     http.ResponseWriter
	query url.Values
	body  []byte
	queue *queue.Queue // if the path names one
}

func (c *call) read(r route) (err error) {
	if c.query, err = url.ParseQuery(c.URL.RawQuery); err != nil {
		return badRequest("the query cannot be read: %v", err)
	}
	for name, values := range c.query {
		switch {
		case !slices.Contains(r.params, name):
			return invalid(name, "is not a parameter of this route, which takes [%s]", strings.Join(r.params, ", "))
		case len(values) > 1:
			return invalid(name, "is given more than once")
		case values[0] == "" && name != "cursor":
			return invalid(name, "is empty")
		case c.PathValue(name) != "" && c.PathValue(name) != "-":
			return invalid(name, "is in the path already: put - there to give it as a parameter")
		}
	}
	if err := c.readBody(); err != nil {
		return err
	}
	if !r.takesBody && len(c.body) > 0 && string(c.body) != "{}" {
		return badRequest("this route takes no body; its query parameters are [%s]", strings.Join(r.params, ", "))
	}
	return nil
}

func (c *call) readBody() error {
	if c.ContentLength > maxBodyBytes {
		return errBodyTooLarge
	}
	if c.Body == nil {
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.Body, maxBodyBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errBodyTooLarge
	}
	if err != nil {
		return badRequest("the body cannot be read: %v", err)
	}
	c.body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	return nil
}

// name returns a segment of the path. Clients and gateways rewrite some names, such as ".."
// and "a/b", so the segment "-" defers to the query parameter of the same name.
func (c *call) name(segment string) string {
	if c.query.Has(segment) {
		return c.query.Get(segment)
	}
	return c.PathValue(segment)
}

func (c *call) paging() (queue.Paging, error) {
	paging := queue.Paging{Cursor: c.query.Get("cursor")}
	if !c.query.Has("limit") {
		return paging, nil
	}
	var err error
	if paging.Limit, err = strconv.Atoi(c.query.Get("limit")); err != nil || paging.Limit < 1 || paging.Limit > maxPage {
		return paging, invalid("limit", "must be a whole number from 1 to %d", maxPage)
	}
	return paging, nil
}

func (c *call) filter(states []job.State) (queue.Filter, error) {
	f := queue.Filter{State: job.State(c.query.Get("state")), Kind: c.query.Get("kind")}
	if !slices.Contains(states, f.State) {
		return f, invalid("state", "must be one of %v", states)
	}
	return f, nil
}

// decode reads the body into a flat struct.
func decode[T any](c *call) (value T, _ error) {
	if err := checkJSON(c.body); err != nil {
		return value, err
	}
	if c.body[0] != '{' {
		return value, badRequest("the body must be a JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(c.body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return value, invalid(wrong.Field, "must be of type %s", wrong.Type)
	}
	if err != nil {
		return value, invalid(strings.Trim(strings.TrimPrefix(err.Error(), "json: unknown field "), `"`), "is not a field")
	}
	return value, nil
}

func checkJSON(body []byte) error {
	if json.Valid(body) {
		return nil
	}
	err := json.Unmarshal(body, new(struct{}))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return badRequest("the body is not JSON: %v, at byte %d", syntax, syntax.Offset)
	}
	return err
}

// inTime returns a context that ends while there is still time to answer.
func (c *call) inTime() (context.Context, context.CancelFunc) {
	deadline, ok := c.Context().Deadline()
	if !ok {
		return context.WithCancel(c.Context())
	}
	return context.WithDeadline(c.Context(), deadline.Add(-min(replyTime, time.Until(deadline)/2)))
}

// over is ctx.Err() != nil, except that a socket can notice a deadline before its context does.
func over(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// reply answers 200 with value, unless there is an error.
func reply[T any](c *call, value T, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, "application/json", value)
}

// done answers 204, unless there is an error.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *call) send(contentType string, body []byte) error {
	write(c.w, http.StatusOK, contentType, body)
	return nil
}

// writeJSON writes nothing if it returns an error.
func writeJSON[T any](w http.ResponseWriter, status int, contentType string, value T) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false) // it could grow a page sixfold, past what Lambda may return
	if err := encoder.Encode(value); err != nil {
		return err
	}
	write(w, status, contentType, body.Bytes())
	return nil
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // it fails only if the client has gone
}
