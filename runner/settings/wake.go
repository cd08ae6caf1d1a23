package settings

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"
)

var (
	functionName = regexp.MustCompile(`^(arn:[\w-]+:lambda:[\w-]+:)?(\d{12}:function:)?[\w-]+(:[\w$.-]+)?$`)
	// bareAddress wins over functionName, which would take localhost:8080 for a function and its version.
	bareAddress = regexp.MustCompile(`^(localhost|(?:[\w.-]+|\[[\w:]+\]):\d+)(?:/|$)`)
)

// WakeFunction returns the wake target if it is a Lambda function's name or ARN.
func (s Settings) WakeFunction() (name string, ok bool) {
	if !functionName.MatchString(s.WakeTarget) || bareAddress.MatchString(s.WakeTarget) {
		return "", false
	}
	return s.WakeTarget, true
}

// wakeURL returns the address of /v1/run, which the target may or may not spell out.
// Its query tells the API that the call is not a tick.
func (s Settings) wakeURL() (address string, ok bool) {
	u, err := url.Parse(s.WakeTarget)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", false
	}
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/v1/run") + "/v1/run"
	query := u.Query()
	query.Set("woken", "true")
	u.RawQuery = query.Encode()
	return u.String(), true
}

func (s Settings) checkWakeTarget() error {
	_, isFunction := s.WakeFunction()
	_, isURL := s.wakeURL()
	switch address := bareAddress.FindStringSubmatch(s.WakeTarget); {
	case address != nil:
		return fmt.Errorf("STINT_WAKE_TARGET has no scheme: write http://%s, or for a version of a Lambda function its ARN", address[1])
	case isURL && s.Token == "":
		return errors.New("STINT_TOKEN is not set, and the URL in STINT_WAKE_TARGET needs it")
	case s.WakeTarget != "" && !isFunction && !isURL:
		return errors.New("STINT_WAKE_TARGET must be a Lambda function's name or ARN, or an http(s) URL")
	}
	return nil
}

const (
	// A wake waits this long after sending, so that the request leaves a process that is about to end.
	wakeLinger = 20 * time.Millisecond
	// No host lets a request last longer.
	longestRun = time.Hour
)

// A redirect is reported, since following it could drop the token or give it away.
var wakeClient = &http.Client{
	Timeout:       longestRun,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// httpWaker calls /v1/run and returns once the request is sent. It leaves the connection open until
// the run answers, because hosts such as Cloud Run take the CPU from an instance with no open request.
type httpWaker struct{ url, token string }

func (w *httpWaker) Wake(ctx context.Context) error {
	sent, answer, gone := make(chan struct{}), make(chan error), make(chan struct{})
	defer close(gone)
	markSent := sync.OnceFunc(func() { time.AfterFunc(wakeLinger, func() { close(sent) }) })
	call := httptrace.WithClientTrace(context.WithoutCancel(ctx), &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { markSent() },
	})
	go func() {
		err := w.run(call)
		select {
		case answer <- err:
		case <-gone:
			if err != nil {
				slog.WarnContext(call, "a woken invocation did not answer well", "error", err)
			}
		}
	}()
	select {
	case err := <-answer:
		return err
	case <-sent:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("call STINT_WAKE_TARGET: %w", ctx.Err())
	}
}

func (w *httpWaker) run(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, http.NoBody)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+w.token)
	response, err := wakeClient.Do(request)
	if err != nil {
		// The outer error quotes the URL, whose query may hold a secret.
		return fmt.Errorf("call STINT_WAKE_TARGET: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("STINT_WAKE_TARGET answered %s", response.Status)
	}
	return nil
}
