// Command cron is the function that the tick and wakes invoke. Each event runs one invocation.
package main

import (
	"context"

	"github.com/stintjobs/stint/functions/app"
	"github.com/stintjobs/stint/functions/jobs"
	"github.com/stintjobs/stint/runner/awslambda"
)

func main() {
	app.Main(func(ctx context.Context, a *app.App) error {
		return app.ServeEvents(ctx, awslambda.Cron{Runner: a.Runner, Ledger: a.Ledger, Schema: jobs.Schema})
	})
}
