package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/settings"
)

// ServeEvents handles Lambda's events. Elsewhere it handles one, the program's argument or else {},
// and prints the answer, as a crontab or a scheduled container needs.
func ServeEvents(ctx context.Context, cron awslambda.Cron) error {
	if awslambda.OnLambda() {
		awslambda.Start(cron)
	}
	event := strings.Join(os.Args[1:], " ")
	if event != "" && !json.Valid([]byte(event)) {
		return errors.New(`the argument must be an event in JSON, such as '{"migrate": true}'`)
	}
	answer, err := cron.Invoke(ctx, []byte(event))
	if err == nil {
		_, err = fmt.Printf("%s\n", answer)
	}
	return err
}

// CheckHTTP finds the settings that [App.ServeAPI] lacks.
func CheckHTTP(s settings.Settings) (err error) {
	if !awslambda.OnLambda() {
		_, err = s.Address()
	}
	if s.Token == "" {
		err = errors.Join(err, settings.Missing("STINT_TOKEN"))
	}
	return err
}

const (
	// Cloud Run kills a process 10 s after SIGTERM. A stopped invocation needs 8 s at most.
	shutdownTimeout = 9500 * time.Millisecond
	longestWait     = 5 * time.Minute // that the API's ?wait= allows
)

// ServeAPI serves api through Lambda, or elsewhere on a port. When ctx ends, it takes no new
// requests and waits for those under way, whose invocations api has told to stop.
func (a *App) ServeAPI(ctx context.Context, api http.Handler) error {
	if awslambda.OnLambda() {
		awslambda.Start(awslambda.HTTP(api))
	}
	address, err := a.Settings.Address()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	if a.Settings.Budget == 0 {
		slog.Warn("STINT_BUDGET is not set, so /v1/run will refuse to run jobs")
	}
	slog.Info("listening", "address", listener.Addr().String())

	server := &http.Server{
		Handler:           api,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		WriteTimeout:      max(a.Settings.Budget, longestWait) + time.Minute,
		IdleTimeout:       11 * time.Minute, // longer than a load balancer's, so that it closes first
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	return server.Shutdown(ctx)
}
