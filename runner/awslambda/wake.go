package awslambda

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"

	"github.com/stintjobs/stint/runner/queue"
)

// maxChain is how many invocations may wake one another in a row. Lambda's loop detection stops
// a chain at about 16 and raises an alert; this one ends first, and the next tick starts another.
const maxChain = 12

// chain is how an invocation came about.
type chain struct {
	depth int // 0 unless it was woken
	tick  bool
	// aboutToRun means that this invocation will itself run what it is enqueueing.
	aboutToRun bool
}

type chainKey struct{}

func withChain(ctx context.Context, c chain) context.Context {
	return context.WithValue(ctx, chainKey{}, c)
}

func chainOf(ctx context.Context) chain {
	c, _ := ctx.Value(chainKey{}).(chain)
	return c
}

// Waker returns a waker that invokes a [Cron] function asynchronously, by its name or ARN.
// The caller's role needs lambda:InvokeFunction on it.
func Waker(function string) queue.Waker {
	return &waker{function: function, client: sync.OnceValue(func() *lambda.Client { return newClient(function) })}
}

type waker struct {
	function string
	client   func() *lambda.Client
}

func (w *waker) Wake(ctx context.Context) error {
	c := chainOf(ctx)
	switch {
	case c.aboutToRun:
		return nil
	case c.depth >= maxChain:
		return fmt.Errorf("%d invocations have woken one another, which is near Lambda's loop limit", c.depth)
	}
	_, err := w.client().Invoke(ctx, &lambda.InvokeInput{
		FunctionName:   &w.function,
		InvocationType: types.InvocationTypeEvent,
		Payload:        fmt.Appendf(nil, `{%q:%d}`, wakeField, max(c.depth, 0)+1),
	})
	return err
}

// A wake has 2 s in all, and a thawed function's connection may be dead without a sign.
// These leave time to try a new one. A wake that is sent twice does no harm.
const (
	wakeAnswerTimeout = 800 * time.Millisecond
	wakeBackoff       = 50 * time.Millisecond
)

func newClient(function string) *lambda.Client {
	options := lambda.Options{
		Region:      regionOf(function),
		Credentials: aws.CredentialsProviderFunc(credentials),
		Retryer: retry.NewStandard(func(o *retry.StandardOptions) {
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return wakeBackoff, nil })
		}),
		HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.ResponseHeaderTimeout = wakeAnswerTimeout
		}),
	}
	if endpoint := endpointOverride("LAMBDA"); endpoint != "" {
		options.BaseEndpoint = &endpoint
	}
	return lambda.New(options)
}
