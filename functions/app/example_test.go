package app_test

import (
	"context"
	"fmt"

	"github.com/stintjobs/stint/functions/app"
)

// A command that runs one invocation of the app's jobs, for a system's own cron. It needs STINT_BUDGET.
func ExampleMain() {
	app.Main(func(ctx context.Context, a *app.App) error {
		report, err := a.Runner.Run(ctx)
		fmt.Println(report.Completed, "completed")
		return err
	})
}
