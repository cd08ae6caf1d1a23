// Command withservers runs a command with STINT_TEST_REDIS_URL and STINT_TEST_DATABASE_URL set,
// starting a private server for each one that is not, so that all of go test's packages share them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/stintjobs/stint/dev/local"
)

func main() {
	err := run(os.Args[1:])
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // a wrapped one is a server's, and worth printing
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "withservers:", err)
		os.Exit(1)
	}
}

func run(command []string) error {
	if len(command) == 0 {
		return errors.New("usage: withservers COMMAND [ARG...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env = os.Environ()

	if os.Getenv(local.RedisURLVar) == "" {
		redis, err := local.StartRedis(ctx)
		if err != nil {
			return err
		}
		defer redis.Stop()
		cmd.Env = append(cmd.Env, local.RedisURLVar+"="+redis.URL)
	}
	if os.Getenv(local.DatabaseURLVar) == "" {
		postgres, err := local.StartPostgres(ctx)
		if err != nil {
			return err
		}
		defer postgres.Stop()
		cmd.Env = append(cmd.Env, local.DatabaseURLVar+"="+postgres.URL)
	}
	return cmd.Run()
}
