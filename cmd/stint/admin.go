package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/operators/doctor"
	"github.com/stintjobs/stint/runner/queue"
)

func (c *cli) migrate() *cobra.Command {
	return c.command("migrate", "Create or update stint's tables in Postgres", cobra.NoArgs,
		c.onLedger(func(ctx context.Context, ledger *idempotency.Ledger, _ []string) error {
			pending, err := ledger.PendingMigrations(ctx)
			if err == nil {
				err = ledger.Migrate(ctx)
			}
			if err != nil {
				return err
			}
			return show(c, map[string][]string{"applied": append([]string{}, pending...)}, func(t *table) {
				for _, name := range pending {
					t.row("Applied " + name)
				}
				t.row("The tables are up to date.")
			})
		}))
}

func (c *cli) doctor() *cobra.Command {
	return c.command("doctor", "Check Redis, Postgres and the tick, and say how to fix them", cobra.NoArgs,
		c.onQueue(func(ctx context.Context, q *queue.Queue, _ []string) error {
			ledger, err := c.optionalLedger(ctx)
			if err != nil {
				return err
			}
			findings := doctor.Check(ctx, []*queue.Queue{q}, ledger)
			err = show(c, findings, func(t *table) {
				for _, f := range findings {
					t.row(f.Status, f.Check, strings.Join(strings.Fields(f.Detail), " "))
					if f.Fix != "" {
						t.row(" ", " ", "→ "+f.Fix)
					}
				}
			})
			if err == nil && doctor.Failed(findings) {
				return errors.New("a check failed")
			}
			return err
		}))
}

func (c *cli) dashboard() *cobra.Command {
	var port uint16
	cmd := c.command("dashboard", "Serve the dashboard on this machine, and print a link that signs in", cobra.NoArgs,
		c.onQueue(func(ctx context.Context, q *queue.Queue, _ []string) error {
			ledger, err := c.optionalLedger(ctx)
			if err != nil {
				return err
			}
			// Not STINT_TOKEN: the link is printed, and should be worth nothing once this process ends.
			token := rand.Text()
			handler, err := dashboard.New(dashboard.Config{Queues: []*queue.Queue{q}, Ledger: ledger, Token: token})
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
			if err != nil {
				return err
			}
			defer listener.Close()
			link := dashboard.SignInURL("http://"+listener.Addr().String(), token)
			if err := say(c, map[string]string{"url": link}, "%s", link); err != nil {
				return err
			}
			c.note("open the link; Ctrl-C stops the dashboard")

			server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
			defer context.AfterFunc(ctx, func() { _ = server.Close() })()
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		}))
	cmd.Flags().Uint16Var(&port, "port", 0, "the port on 127.0.0.1 (default any that is free)")
	return cmd
}

func (c *cli) version() *cobra.Command {
	return c.command("version", "Print the version", cobra.NoArgs, func(context.Context, []string) error {
		return say(c, map[string]string{"version": version(), "go": runtime.Version()}, "stint %s, built with %s", version(), runtime.Version())
	})
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
