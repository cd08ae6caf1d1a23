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

	"github.com/stintjobs/stint/internal/store"
	"github.com/stintjobs/stint/internal/upgrade"
	"github.com/stintjobs/stint/operators/dashboard"
	"github.com/stintjobs/stint/operators/doctor"
	"github.com/stintjobs/stint/runner/queue"
	"github.com/stintjobs/stint/runner/settings"
)

// migration is what migrate did. It has no part for a server that is not configured.
type migration struct {
	Applied  []string `json:"applied,omitzero"`
	Queue    string   `json:"queue,omitempty"`
	Upgraded *bool    `json:"upgraded,omitempty"`
}

func (c *cli) migrate() *cobra.Command {
	return c.command("migrate", "Create or update stint's tables in Postgres, and upgrade the queue in Redis", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			if c.settings.DatabaseURL == "" && c.settings.RedisURL == "" {
				return inputError{errors.Join(settings.Missing("STINT_DATABASE_URL"), settings.Missing("STINT_REDIS_URL"))}
			}
			var m migration
			if err := c.migrateTables(ctx, &m); err != nil {
				return err
			}
			if err := c.upgradeQueue(ctx, &m); err != nil {
				if m.Applied != nil {
					c.note("the tables are up to date, after %d migrations", len(m.Applied))
				}
				return err
			}
			return show(c, m, m.describe)
		})
}

func (c *cli) migrateTables(ctx context.Context, m *migration) error {
	ledger, err := c.optionalLedger(ctx)
	if err != nil || ledger == nil {
		return err
	}
	pending, err := ledger.PendingMigrations(ctx)
	if err != nil {
		return err
	}
	m.Applied = append([]string{}, pending...)
	return ledger.Migrate(ctx)
}

func (c *cli) upgradeQueue(ctx context.Context, m *migration) error {
	if c.settings.RedisURL == "" {
		return nil
	}
	q, err := c.openQueue(c.queueName)
	if err != nil {
		return err
	}
	needed, err := upgrade.Needed(ctx, (*store.Queue)(q))
	if m.Queue, m.Upgraded = q.Name(), &needed; !needed {
		return err
	}
	c.note("upgrading queue %q, once the old release's running jobs have ended; if this is interrupted, run it again", q.Name())
	return upgrade.Run(ctx, (*store.Queue)(q))
}

func (m *migration) describe(t *table) {
	for _, name := range m.Applied {
		t.row("Applied " + name)
	}
	if m.Applied != nil {
		t.row("The tables are up to date.")
	}
	if m.Upgraded != nil && *m.Upgraded {
		t.row(fmt.Sprintf("Upgraded queue %q to format %d.", m.Queue, store.Format))
	} else if m.Upgraded != nil {
		t.row(fmt.Sprintf("Queue %q needs no upgrade.", m.Queue))
	}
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
