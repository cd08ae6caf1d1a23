// Command dev runs the app and its dashboard on private servers, until Ctrl-C.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/stintjobs/stint/dev/devstack"
)

func main() {
	options := devstack.Options{Log: log.New(os.Stdout, "", log.Ltime)}
	flag.StringVar(&options.Bin, "bin", "bin", "the folder that make build wrote")
	flag.IntVar(&options.Port, "port", 0, "the port of the API and the dashboard (default: a free one)")
	flag.DurationVar(&options.Tick, "tick", 5*time.Second, "the time between ticks; 0 for none")
	// The caller's own STINT_ variables are not passed on: they may point at production.
	flag.Func("env", "NAME=value for both functions; may be repeated", func(setting string) error {
		if !strings.Contains(setting, "=") {
			return fmt.Errorf("write %s=value", setting)
		}
		options.Env = append(options.Env, setting)
		return nil
	})
	flag.Parse()

	if err := run(options); err != nil {
		fmt.Fprintln(os.Stderr, "dev:", err)
		os.Exit(1)
	}
}

func run(options devstack.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := devstack.Start(ctx, options)
	if err != nil {
		return err
	}
	defer s.Stop()

	fmt.Printf(`
stint is running. Ctrl-C stops it and deletes its data.

  Address    %s
  Token      %s
  Dashboard  %s
  Mailbox    %s

Mail the owners of %d sample documents:
  %s

Add more documents, since nobody is reminded twice:
  curl -X POST %[4]s/documents

Kill an invocation in mid-mail, then find the job and the mail in doubt in the dashboard:
  curl -X POST %[4]s/kill

Point bin/stint at these servers:
  export STINT_REDIS_URL='%[7]s' STINT_DATABASE_URL='%[8]s'

`, s.URL, s.Token, s.DashboardURL(), s.MailboxURL, devstack.DueDocuments, s.Curl(), s.RedisURL, s.DatabaseURL)
	<-ctx.Done()
	return nil
}
