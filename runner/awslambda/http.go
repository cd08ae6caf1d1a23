package awslambda

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"

	"github.com/stintjobs/stint/runner"
)

const (
	// The gateway gives up after 30 s, of which a cold start may already have taken some.
	gatewayTimeout = 28 * time.Second
	// Lambda refuses an answer over 6 MB, with an error that tells the client nothing.
	maxResponse = 6 << 20
)

// HTTP serves h behind an HTTP API, a function URL or sam local start-api: payload format 2.0, buffered.
//
// A request's context ends before the gateway gives up, and a panic is answered with 500.
// If h runs jobs, give its runner [ResetOnAbandon].
func HTTP(h http.Handler) lambda.Handler {
	return handlerFunc(func(ctx context.Context, payload []byte) ([]byte, error) {
		var event events.APIGatewayV2HTTPRequest
		if json.Unmarshal(payload, &event) != nil || event.RequestContext.HTTP.Method == "" {
			return nil, errors.New("the event is not an HTTP request in payload format 2.0")
		}
		var abandoned atomic.Int32
		ctx = context.WithValue(runner.WithInvocationID(ctx, requestID(ctx)), abandonedKey{}, &abandoned)
		ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
		defer cancel()

		response, err := serve(ctx, h, &event).encode()
		if n := abandoned.Load(); n > 0 {
			return nil, resetSandbox("", int(n))
		}
		if len(response) > maxResponse {
			return problem(http.StatusInternalServerError, "the response is over Lambda's limit of 6 MB").encode()
		}
		return response, err
	})
}

func serve(ctx context.Context, h http.Handler, event *events.APIGatewayV2HTTPRequest) (w *response) {
	request, err := newRequest(ctx, event)
	if err != nil {
		return problem(http.StatusBadRequest, err.Error())
	}
	defer func() {
		if value := recover(); value != nil {
			slog.ErrorContext(ctx, "an HTTP handler panicked", "request_id", requestID(ctx), "error", fmt.Sprint(value), "stack", string(debug.Stack()))
			w = problem(http.StatusInternalServerError, "see the function's log for request "+requestID(ctx))
		}
	}()
	w = &response{header: http.Header{}}
	h.ServeHTTP(w, request)
	if request.Method == http.MethodHead {
		w.body.Reset()
	}
	return w
}

func newRequest(ctx context.Context, event *events.APIGatewayV2HTTPRequest) (request *http.Request, err error) {
	body := []byte(event.Body)
	if event.IsBase64Encoded {
		if body, err = base64.StdEncoding.DecodeString(event.Body); err != nil {
			return nil, errors.New("the body is not valid base64")
		}
	}
	if request, err = http.NewRequestWithContext(ctx, event.RequestContext.HTTP.Method, "/", bytes.NewReader(body)); err != nil {
		return nil, errors.New("the method is not valid")
	}
	if request.URL, err = urlOf(event); err != nil {
		return nil, err
	}
	for name, value := range event.Headers {
		request.Header.Set(name, value)
	}
	if len(event.Cookies) > 0 {
		request.Header.Set("Cookie", strings.Join(event.Cookies, "; "))
	}
	request.Host = cmp.Or(request.Header.Get("Host"), event.RequestContext.DomainName)
	request.Header.Del("Host")
	request.RequestURI = request.URL.RequestURI()
	request.RemoteAddr = net.JoinHostPort(event.RequestContext.HTTP.SourceIP, "0")
	return request, nil
}

// urlOf unescapes the path once at most. A function URL passes it on as it was sent, and an HTTP API
// unescapes it first. AWS promises neither, so a path from a gateway must mean the same both ways.
func urlOf(event *events.APIGatewayV2HTTPRequest) (*url.URL, error) {
	path := cmp.Or(event.RawPath, "/")
	plain, err := url.PathUnescape(path)
	switch functionURL := strings.Contains(event.RequestContext.DomainName, ".lambda-url."); {
	case err != nil:
		plain = path
	case plain != path && !functionURL:
		return nil, errors.New("behind this gateway, a name with % is ambiguous in the path: put - there and give it as a parameter, as in jobs/-?id=")
	}
	return &url.URL{Path: plain, RawPath: path, RawQuery: event.RawQueryString}, nil
}

// response is a ResponseWriter that keeps what it is given.
type response struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func (r *response) Header() http.Header { return r.header }

func (r *response) WriteHeader(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *response) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return r.body.Write(p)
}

func (r *response) encode() ([]byte, error) {
	out := events.APIGatewayV2HTTPResponse{
		StatusCode: cmp.Or(r.status, http.StatusOK), Headers: map[string]string{}, Cookies: r.header.Values("Set-Cookie"),
		Body: r.body.String(),
	}
	r.header.Del("Set-Cookie")
	if r.header.Get("Content-Type") == "" && r.body.Len() > 0 {
		r.header.Set("Content-Type", http.DetectContentType(r.body.Bytes()))
	}
	if !utf8.Valid(r.body.Bytes()) {
		out.Body, out.IsBase64Encoded = base64.StdEncoding.EncodeToString(r.body.Bytes()), true
	}
	for name, values := range r.header {
		out.Headers[name] = strings.Join(values, ", ")
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(out)
	return encoded.Bytes(), err
}

func problem(status int, detail string) *response {
	r := &response{status: status, header: http.Header{"Content-Type": {"application/problem+json"}}}
	_ = json.NewEncoder(&r.body).Encode(struct {
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{http.StatusText(status), status, detail})
	return r
}
