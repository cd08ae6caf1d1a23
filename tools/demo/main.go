// Command demo mails reminders through two-second Lambda invocations, kills one of them,
// and counts what arrived. It fails if any mail came twice or was lost.
package main

import (
	"archive/zip"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

const (
	functionTimeout = 2 * time.Second
	smtpDelay       = 50 * time.Millisecond
	// patience is how long the demo goes on while no mail arrives.
	patience = 30 * time.Second
)

func main() {
	binary := flag.String("function", "bin/cron/bootstrap", "the cron function, as make build writes it, or its zip from make dist")
	documents := flag.Int("documents", 2000, "how many documents to create")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *binary, *documents)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, binary string, documents int) error {
	if documents < 1 {
		return errors.New("-documents must be 1 or more")
	}
	if filepath.Ext(binary) == ".zip" {
		dir, err := os.MkdirTemp("", "stint-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if err := unzip(binary, dir); err != nil {
			return fmt.Errorf("unpack %s: %w", binary, err)
		}
		binary = filepath.Join(dir, "bootstrap")
	}
	start := time.Now()
	fmt.Println("Starting Redis, Postgres, an SMTP server and Lambda's emulator.")
	s := new(stage)
	defer s.stop()
	if err := s.start(ctx, binary); err != nil {
		return err
	}
	due, err := s.seed(ctx, documents)
	if err != nil {
		return err
	}
	fmt.Printf("Created %d documents. %d are due a reminder; the rest were downloaded or are too old.\n", documents, len(due))
	fmt.Printf("The function times out after %s, and the SMTP server takes %s for each mail.\n\n", functionTimeout, smtpDelay)

	s.killAt.Store(int64(len(due)/3 + 1))
	timeouts, runErr := s.invokeUntilDone(ctx, len(due))
	t, err := s.count(ctx, due)
	if err != nil {
		return errors.Join(runErr, err)
	}
	t.timeouts = timeouts
	t.print()
	if err := errors.Join(runErr, t.check()); err != nil {
		return err
	}
	fmt.Printf("\nNo mail came twice, and none was lost in silence. That took %.0f s.\n", time.Since(start).Seconds())
	return nil
}

// unzip keeps the execute bits that the archive has and adds none, as Lambda does.
func unzip(archive, dir string) error {
	files, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer files.Close()
	return os.CopyFS(dir, files)
}
