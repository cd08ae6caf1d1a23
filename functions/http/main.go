// Command http serves the API and the dashboard, on Lambda or on a port.
package main

import (
	"context"

	"github.com/stintjobs/stint/functions/app"
	"github.com/stintjobs/stint/runner/httpapi"
)

func main() {
	app.Main(func(ctx context.Context, a *app.App) error {
		api, err := httpapi.New(httpapi.Config{
			Runner: a.Runner, Ledger: a.Ledger, Token: a.Settings.Token, CronSecret: a.Settings.CronSecret, Shutdown: ctx,
		})
		if err != nil {
			return err
		}
		return a.ServeAPI(ctx, api)
	}, app.CheckHTTP)
}
