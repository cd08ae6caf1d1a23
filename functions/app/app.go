// Package app wires the jobs to a runner, the same way for both functions.
package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/stintjobs/stint/functions/jobs"
	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/idempotency/outbox"
	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/settings"
)

// App is what a function has to work with. Making one contacts neither Redis nor Postgres.
type App struct {
	Settings settings.Settings
	Runner   *runner.Runner
	// Ledger is nil without STINT_DATABASE_URL.
	Ledger *idempotency.Ledger
}

type config struct {
	Jobs             jobs.Config
	RelayOutbox      bool       `envconfig:"STINT_RELAY_OUTBOX"`
	MetricsNamespace string     `envconfig:"STINT_METRICS_NAMESPACE" default:"stint"`
	LogLevel         slog.Level `envconfig:"STINT_LOG_LEVEL"`
}

var errAbandoned = errors.New("a handler ignored its context, so this process ends")

// Main starts the app and calls run, whose context ends when the process must stop.
// It exits with status 1 if either fails. What the checks find is reported with the other bad settings.
func Main(run func(context.Context, *App) error, checks ...func(settings.Settings) error) {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, stop := context.WithCancelCause(ctx)
	var level slog.LevelVar
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: &level})))
	redis.SetLogger(redisLog{})

	a, err := start(ctx, &level, stop, checks)
	if err != nil {
		fail("cannot start", err)
	}
	if err = run(ctx, a); errors.Is(context.Cause(ctx), errAbandoned) {
		err = errors.Join(err, errAbandoned)
	}
	if err != nil {
		fail("stopped", err)
	}
}

// redisLog keeps go-redis's remarks in JSON and out of the way. What matters also comes back as an error.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

func fail(message string, err error) {
	slog.Error(message, "error", err)
	os.Exit(1)
}

// start goes on past a bad setting, so that one message names them all.
func start(ctx context.Context, level *slog.LevelVar, stop context.CancelCauseFunc, checks []func(settings.Settings) error) (*App, error) {
	if err := loadSecrets(ctx); err != nil {
		return nil, err
	}
	s, settingsErr := settings.Load()
	c, configErr := settings.Read[config]()
	level.Set(c.LogLevel)
	q, queueErr := openQueue(s)
	ledger, ledgerErr := openLedger(ctx, s, c)
	handlers, jobsErr := jobs.Options(c.Jobs, ledger)
	errs := []error{settingsErr, configErr, queueErr, ledgerErr, jobsErr}
	for _, check := range checks {
		errs = append(errs, check(s))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}

	tuning, options := s.Runner(), []runner.Option{handlers}
	if ledger != nil {
		options = append(options, ledger.Upkeep())
	}
	if c.RelayOutbox {
		options = append(options, outbox.Relay(ledger.Pool()))
	}
	if awslambda.OnLambda() {
		tuning.StopGrace = awslambda.StopGrace
		options = append(options, awslambda.ResetOnAbandon(), awslambda.Metrics(os.Stdout, c.MetricsNamespace, ledger))
	} else {
		options = append(options, stopOnAbandon(stop))
	}
	r, err := runner.New(q, tuning, options...)
	return &App{Settings: s, Runner: r, Ledger: ledger}, err
}

func loadSecrets(ctx context.Context) error {
	secrets, err := settings.Read[struct {
		ARN string `envconfig:"STINT_SECRETS"`
	}]()
	if err != nil || secrets.ARN == "" {
		return err
	}
	if err := awslambda.LoadSecrets(ctx, secrets.ARN); err != nil {
		return fmt.Errorf("STINT_SECRETS: %w", err)
	}
	return nil
}

func openQueue(s settings.Settings) (*queue.Queue, error) {
	config := s.Queue()
	if function, ok := s.WakeFunction(); ok {
		config.Waker = awslambda.Waker(function)
	}
	return s.OpenQueue(config)
}

func openLedger(ctx context.Context, s settings.Settings, c config) (*idempotency.Ledger, error) {
	switch {
	case s.DatabaseURL == "" && c.RelayOutbox:
		return nil, errors.New("STINT_DATABASE_URL is not set, and STINT_RELAY_OUTBOX needs it")
	case s.DatabaseURL == "":
		return nil, nil
	}
	ledger, err := idempotency.Open(ctx, s.DatabaseURL)
	if err != nil {
		return nil, fmt.Errorf("STINT_DATABASE_URL: %w", err)
	}
	return ledger, nil
}

// stopOnAbandon has the host replace a process in which a handler is still running loose.
func stopOnAbandon(stop context.CancelCauseFunc) runner.Option {
	return runner.AfterFunc(func(_ context.Context, report runner.Report) error {
		if report.Abandoned > 0 {
			stop(errAbandoned)
		}
		return nil
	})
}
