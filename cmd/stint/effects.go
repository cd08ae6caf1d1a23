package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stintjobs/stint/idempotency"
	"github.com/stintjobs/stint/runner/job"
)

func (c *cli) effects() *cobra.Command {
	return group("effects", "List guarded effects, and settle those in doubt", c.listEffects(), c.showEffect(), c.resolveEffect())
}

func (c *cli) listEffects() *cobra.Command {
	var state *string
	var limit *uint
	var cmd *cobra.Command
	cmd = c.command("list", "List the effects of all queues; those in doubt are listed in full", cobra.NoArgs,
		c.onLedger(func(ctx context.Context, ledger *idempotency.Ledger, _ []string) error {
			query := idempotency.Query{State: idempotency.State(*state)}
			if query.State == idempotency.StateInDoubt && !cmd.Flags().Changed("limit") {
				*limit = 0 // each of them needs someone, so none may go unseen
			}
			effects := pages(func(cursor string) ([]idempotency.Effect, string, error) {
				query.Cursor, query.Limit = cursor, fetchSize(*limit)
				page, err := ledger.Effects(ctx, query)
				return page.Effects, page.Next, err
			})
			return list(c, effects, *limit, []any{"OPERATION", "KEY", "STATE", "STARTED", "JOB", "ERROR"},
				func(e idempotency.Effect) []any {
					return []any{e.Operation, e.Key, e.State, e.StartedAt, e.JobID, brief(e.Error)}
				})
		}))
	state = choice(cmd, "state", "only effects in this state", idempotency.States()...)
	limit = limitFlag(cmd)
	return cmd
}

func (c *cli) showEffect() *cobra.Command {
	return c.command("show OPERATION KEY", "Show one effect", cobra.ExactArgs(2),
		c.onLedger(func(ctx context.Context, ledger *idempotency.Ledger, args []string) error {
			e, err := ledger.Effect(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return show(c, e, func(t *table) {
				t.row("Operation", e.Operation)
				t.row("Key", e.Key)
				t.row("State", e.State)
				t.row("Guard", e.Guard)
				t.row("Started", e.StartedAt)
				t.field("Settled", e.SettledAt)
				if e.SettledAt.IsZero() {
					t.row("Holder gone by", e.GoneAt)
				}
				t.field("Queue", e.Queue)
				t.field("Job", e.JobID)
				t.field("Kind", e.Kind)
				t.field("Invocation", e.Invocation)
				t.field("Arguments", e.Args)
				t.field("Marked", e.Marked)
				t.field("Result", e.Result)
				t.field("Error", e.Error)
			})
		}))
}

func (c *cli) resolveEffect() *cobra.Command {
	var happened, notHappened bool
	cmd := c.command("resolve OPERATION KEY {--happened | --not-happened}", "Settle an effect that is in doubt", cobra.ExactArgs(2),
		c.onLedger(func(ctx context.Context, ledger *idempotency.Ledger, args []string) error {
			if happened == notHappened {
				return badInput("give either --happened or --not-happened")
			}
			answer, verdict := idempotency.Happened, "happened, so that it is never made again"
			if notHappened {
				answer, verdict = idempotency.NotHappened, "not happened, so that its job makes it again"
			}
			if err := c.confirm(ctx, "record effect %q %q as %s", args[0], args[1], verdict); err != nil {
				return err
			}
			if err := ledger.Resolve(ctx, args[0], args[1], answer, c.requeue); err != nil {
				return err
			}
			return say(c, map[string]bool{"happened": happened}, "Recorded %s %s as %s.", args[0], args[1], verdict)
		}))
	cmd.Flags().BoolVar(&happened, "happened", false, "it did happen: the effect is done")
	cmd.Flags().BoolVar(&notHappened, "not-happened", false, "it did not: its job runs again, which needs STINT_REDIS_URL")
	return cmd
}

// requeue uses the effect's own queue, whatever --queue says.
func (c *cli) requeue(ctx context.Context, queueName string, j job.Job) error {
	q, err := c.openQueue(queueName)
	if err != nil {
		return err
	}
	return q.RunAgain(ctx, j)
}
