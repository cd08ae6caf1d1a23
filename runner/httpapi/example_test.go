package httpapi_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/httpapi"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/queue"
)

// A job with arguments of the wrong type is refused before Redis hears of it.
func ExampleNew() {
	type User struct {
		Email string `json:"email"`
	}
	q, err := queue.Open("redis://127.0.0.1:6379", queue.Config{})
	if err != nil {
		log.Fatal(err)
	}
	r, err := runner.New(q, runner.Config{Budget: time.Minute},
		runner.Handle(job.Kind[User]("welcome"), func(context.Context, User) error { return nil }))
	if err != nil {
		log.Fatal(err)
	}

	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	handler, err := httpapi.New(httpapi.Config{Runner: r, Token: "a-long-random-token", Shutdown: stopping})
	if err != nil {
		panic(err)
	}

	request := httptest.NewRequest("POST", "/v1/queues/default/jobs", strings.NewReader(`{"kind": "welcome", "args": {"email": 7}}`))
	request.Header.Set("Authorization", "Bearer a-long-random-token")
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	fmt.Print(response.Body)
	// Output: {"status":400,"title":"Bad Request","detail":"args.email: this number does not fit the type string","field":"args.email"}
}
