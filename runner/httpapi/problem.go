package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/operators/rules"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
)

// problem is an error as RFC 9457 writes it.
type problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
	Field  string `json:"field,omitempty"`
	// Index is the place in an array of the job at fault, from 0.
	Index *int `json:"index,omitempty"`
	// Report is what an invocation did before it failed.
	Report *runner.Report `json:"report,omitempty"`

	retryAfter time.Duration
}

func (p *problem) Error() string { return p.Detail }

var (
	errNoRoute = &problem{
		Status: http.StatusNotFound,
		Detail: "no such route; percent-encode a job's id, or write .../jobs/-?id=ID. /v1/openapi.yaml lists the routes",
	}
	errBodyTooLarge = fmt.Errorf("the request is %w: the limit is 5 MiB", job.ErrTooLarge)
)

func badRequest(format string, args ...any) error {
	return &problem{Status: http.StatusBadRequest, Detail: fmt.Sprintf(format, args...)}
}

func invalid(field, format string, args ...any) error {
	return &job.FieldError{Field: field, Err: fmt.Errorf(format, args...)}
}

// explain returns a problem that the caller may change.
func explain(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return new(*p)
	}
	p := &problem{Status: rules.Status(err), Detail: fmt.Sprintf("%.2000s", err)}
	if field, ok := errors.AsType[*job.FieldError](err); ok {
		p.Field = fmt.Sprintf("%.256s", field.Field)
	}
	if early, ok := errors.AsType[*idempotency.TooEarlyError](err); ok {
		p.retryAfter = early.Wait
	}
	return p
}

func (a *api) refuse(w http.ResponseWriter, r *http.Request, err error) {
	p := explain(err)
	p.Title = http.StatusText(p.Status)
	if p.retryAfter > 0 || p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", strconv.Itoa(int(p.retryAfter/time.Second)+1))
	}
	clientLeft := errors.Is(r.Context().Err(), context.Canceled) && p.Report == nil
	if p.Status >= http.StatusInternalServerError && !clientLeft {
		a.Logger.ErrorContext(r.Context(), "request failed", "method", r.Method, "route", r.Pattern, "status", p.Status, "error", p.Detail)
	}
	_ = writeJSON(w, p.Status, "application/problem+json", p) // a problem always encodes
}
