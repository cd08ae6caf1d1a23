package awslambda_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

func Example() {
	q, err := queue.Open(os.Getenv("STINT_REDIS_URL"), queue.Config{Waker: awslambda.Waker(os.Getenv("AWS_LAMBDA_FUNCTION_NAME"))})
	if err != nil {
		log.Fatal(err)
	}
	r, err := runner.New(q, runner.Config{StopGrace: awslambda.StopGrace},
		runner.Handle(job.Kind[string]("greet"), func(_ context.Context, name string) error {
			log.Println("hello,", name)
			return nil
		}),
		awslambda.Metrics(os.Stdout, "stint", nil))
	if err != nil {
		log.Fatal(err)
	}
	awslambda.Start(awslambda.Cron{Runner: r})
}

func ExampleHTTP() {
	handler := awslambda.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Method)
	}))
	response, err := handler.Invoke(context.Background(), []byte(`{"rawPath": "/", "requestContext": {"http": {"method": "GET"}}}`))
	fmt.Printf("%.17s %v", response, err)
	// Output: {"statusCode":200 <nil>
}
