// Crashtest runs jobs in real processes, which it kills, freezes and cuts off at random, and then
// counts at the receiving side the effects that happened twice or never. docs/testing.md explains it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// size is how much a run does.
type size struct {
	items  int // for each row of the table
	faults int // at least, for all rows together
}

var (
	full  = size{items: 10_000, faults: 1000}
	short = size{items: 1000, faults: 100}
)

func main() {
	var err error
	if orders := os.Getenv(ordersVar); orders != "" {
		err = work(orders)
	} else {
		err = command()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "crashtest:", err)
		os.Exit(1)
	}
}

func command() error {
	isShort := flag.Bool("short", false, "do a tenth of the items and faults")
	seed := flag.Uint64("seed", rand.Uint64N(1e9), "chooses the faults, and how far into the work each comes")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: the flags are -short and -seed", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if *isShort {
		return run(ctx, short, *seed)
	}
	return run(ctx, full, *seed)
}

func run(ctx context.Context, size size, seed uint64) error {
	fmt.Printf("Seed %d: %d items a row, %d processes at a time, at least %d faults.\n", seed, size.items, processes, size.faults)
	start := time.Now()
	w, err := newWorld(ctx, size.items)
	if err != nil {
		return err
	}
	defer w.close()

	s := &supervisor{world: w, journal: newJournal(plan(seed, size))}
	runErr := s.run(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// The table is worth seeing even if the work did not finish.
	r, err := w.count(ctx, s.journal)
	if err != nil {
		return errors.Join(runErr, err)
	}
	r.print(os.Stdout)
	if err := errors.Join(runErr, r.judge(size)); err != nil {
		return fmt.Errorf("FAILED with seed %d:\n%w", seed, err)
	}
	fmt.Printf("\nPassed in %s.\n", time.Since(start).Round(time.Second))
	return nil
}
