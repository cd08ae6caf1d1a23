package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/awslambda"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/settings"
)

// cli is one run of the program: its surroundings, its global flags, and what it has opened.
type cli struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// typed means that stdin is a terminal, and watched that stderr is.
	typed, watched bool
	settings       settings.Settings
	badSettings    error

	queueName string
	json, yes bool

	// started is set once cobra has accepted the command line.
	started bool
	closers []func()
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "stint",
		Short: "See and fix stint's queues and effects",
		Long: `See and fix stint's queues and effects.

Settings:
  STINT_REDIS_URL      for commands on queues and jobs, and migrate
  STINT_DATABASE_URL   for effects and migrate
  STINT_QUEUE          the default of --queue
  STINT_WAKE_TARGET    if set, new work starts an invocation at once

Exit codes:
  0 done   1 failed   2 bad input   3 not found   4 wrong state
  5 a server is down or full, or the queue is not upgraded yet`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(c.stdin)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	flags := root.PersistentFlags()
	flags.StringVarP(&c.queueName, "queue", "q", "", `the queue (default STINT_QUEUE, or else "default")`)
	flags.BoolVar(&c.json, "json", false, "print JSON, for scripts")
	flags.BoolVarP(&c.yes, "yes", "y", false, "do not ask before something destructive")
	root.AddCommand(
		c.stats(), c.schedules(), c.invocations(), c.jobs(), c.enqueue(), c.effects(),
		c.pause(), c.resume(), c.limit(), c.empty(), c.remove(),
		c.migrate(), c.doctor(), c.dashboard(), c.version(),
	)
	return root
}

type action func(ctx context.Context, args []string) error

func (c *cli) command(use, short string, args cobra.PositionalArgs, do action) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: args, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			c.started = true
			// --kind "$UNSET" must not widen an action to every kind.
			cmd.Flags().Visit(func(f *pflag.Flag) {
				if f.Value.String() == "" {
					err = badInput("--%s is empty", f.Name)
				}
			})
			if err != nil {
				return err
			}
			return do(cmd.Context(), args)
		},
	}
}

// group is runnable, or cobra would answer a misspelt subcommand with help and success.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// choice adds a flag whose values the shell completes. The library checks the one that is given.
func choice[T ~string](cmd *cobra.Command, name, usage string, values ...T) *string {
	var words []string
	for _, value := range values {
		words = append(words, string(value))
	}
	value := cmd.Flags().String(name, "", usage+": "+strings.Join(words, ", "))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	return value
}

func (c *cli) onQueue(do func(ctx context.Context, q *queue.Queue, args []string) error) action {
	return func(ctx context.Context, args []string) error {
		q, err := c.openQueue(c.queueName)
		if err != nil {
			return err
		}
		return do(ctx, q, args)
	}
}

func (c *cli) onLedger(do func(ctx context.Context, ledger *idempotency.Ledger, args []string) error) action {
	return func(ctx context.Context, args []string) error {
		ledger, err := c.optionalLedger(ctx)
		switch {
		case err != nil:
			return err
		case ledger == nil:
			return inputError{settings.Missing("STINT_DATABASE_URL")}
		}
		return do(ctx, ledger, args)
	}
}

// openQueue takes an empty name for the default.
func (c *cli) openQueue(name string) (*queue.Queue, error) {
	if c.badSettings != nil {
		// The two that matter here are checked as they are used. The rest cost a wake at most.
		c.note("warning: %v", c.badSettings)
	}
	config := c.settings.Queue()
	config.Name = cmp.Or(name, config.Name)
	config.Logger = slog.New(slog.NewTextHandler(c.stderr, nil))
	if function, ok := c.settings.WakeFunction(); ok {
		config.Waker = awslambda.Waker(function)
	}
	q, err := c.settings.OpenQueue(config)
	if err != nil {
		return nil, inputError{err}
	}
	c.closers = append(c.closers, func() { _ = q.Close() })
	return q, nil
}

// optionalLedger returns nil if no database is set.
func (c *cli) optionalLedger(ctx context.Context) (*idempotency.Ledger, error) {
	if c.settings.DatabaseURL == "" {
		return nil, nil
	}
	ledger, err := idempotency.Open(ctx, c.settings.DatabaseURL)
	if err != nil {
		return nil, badInput("STINT_DATABASE_URL: %w", err)
	}
	c.closers = append(c.closers, ledger.Close)
	return ledger, nil
}

func unreachable(err error) bool {
	_, ok := errors.AsType[*pgconn.ConnectError](err)
	return ok
}

func (c *cli) close() {
	for _, closer := range c.closers {
		closer()
	}
}
