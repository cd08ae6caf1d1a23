package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

// confirm returns nil if the operator wants what the format describes.
func (c *cli) confirm(ctx context.Context, format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	switch {
	case c.yes:
		return nil
	case !c.typed || !c.watched:
		return badInput("this would %s; add --yes to go ahead", what)
	}
	fmt.Fprintf(c.stderr, "This will %s. Go ahead? [y/N] ", plain(what))
	answer, err := interruptible(ctx, func() (string, error) { return bufio.NewReader(c.stdin).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || answer != "y" && answer != "yes" {
		return errors.New("nothing was done")
	}
	return nil
}

// interruptible gives up on a read of stdin at Ctrl-C. The read ends with the process.
func interruptible[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

const progressEvery = 200 * time.Millisecond

// progress draws a bar on a terminal, from done's answers, until stop is called. Quick work gets none.
func (c *cli) progress(label string, total int, done func() int) (stop func()) {
	if !c.watched || total <= 0 {
		return func() {}
	}
	stopped := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		bar := progressbar.NewOptions(total, progressbar.OptionSetWriter(c.stderr), progressbar.OptionSetDescription(label),
			progressbar.OptionShowCount(), progressbar.OptionSetWidth(30))
		for tick := time.Tick(progressEvery); ; {
			select {
			case <-tick:
				_ = bar.Set(max(0, min(done(), total))) // a bar that cannot be drawn stops no work
			case <-stopped:
				_ = bar.Clear()
				return
			}
		}
	})
	return func() {
		close(stopped)
		drawing.Wait()
	}
}
