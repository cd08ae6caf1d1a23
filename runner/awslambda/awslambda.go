// Package awslambda runs a [runner.Runner] on AWS Lambda: events, HTTP requests, waking,
// CloudWatch metrics and secrets.
//
// Credentials and the region come from the variables that Lambda sets, and from nowhere else.
// No AWS client is built until it is needed, so an idle cold start pays for none.
package awslambda

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambda/messages"
	"github.com/aws/aws-lambda-go/lambdacontext"

	"github.com/stintjobs/stint/runner"
)

// StopGrace is a value for [runner.Config] that settles jobs within the 500 ms that Lambda leaves after SIGTERM.
const StopGrace = 200 * time.Millisecond

// OnLambda reports whether Lambda, or its emulator, started this process.
func OnLambda() bool { return os.Getenv("AWS_LAMBDA_RUNTIME_API") != "" }

// Start serves invocations and never returns. On SIGTERM it cancels the context of those that are
// running, so that they settle their jobs, and the process ends once they have answered.
func Start(handler lambda.Handler) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var running atomic.Int32
	counted := handlerFunc(func(ctx context.Context, payload []byte) ([]byte, error) {
		running.Add(1)
		defer running.Add(-1)
		return handler.Invoke(ctx, payload)
	})
	lambda.StartWithOptions(counted, lambda.WithContext(ctx), lambda.WithEnableSIGTERM(func() {
		if running.Load() == 0 {
			os.Exit(0)
		}
		stop()
	}))
}

type handlerFunc func(ctx context.Context, payload []byte) ([]byte, error)

func (f handlerFunc) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	return f(ctx, payload)
}

func requestID(ctx context.Context) string {
	if invocation, ok := lambdacontext.FromContext(ctx); ok {
		return invocation.AwsRequestID
	}
	return ""
}

// resetSandbox fails the invocation and ends the process, so that abandoned handlers cannot thaw
// inside a later one. aws-lambda-go knows this error only as a bare value: never wrap it.
func resetSandbox(preface string, abandoned int) error {
	return messages.InvokeResponse_Error{
		Type:       "HandlerAbandoned",
		Message:    preface + fmt.Sprintf("%d of the handlers or hooks ignored their context; the other jobs are settled, and the sandbox is being reset", abandoned),
		ShouldExit: true,
	}
}

type abandonedKey struct{}

// ResetOnAbandon lets [HTTP] reset the sandbox after a run that abandoned a handler, which it could
// not otherwise see. Give it to the runner behind the API. [Cron] does not need it.
func ResetOnAbandon() runner.Option {
	return runner.AfterFunc(func(ctx context.Context, report runner.Report) error {
		if abandoned, ok := ctx.Value(abandonedKey{}).(*atomic.Int32); ok {
			abandoned.Add(int32(report.Abandoned))
		}
		return nil
	})
}
