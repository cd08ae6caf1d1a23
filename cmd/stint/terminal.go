package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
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
		var line string
		for tick := time.Tick(progressEvery); ; {
			select {
			case <-tick:
				line = bar(label, max(0, min(done(), total)), total)
				fmt.Fprint(c.stderr, "\r", line)
			case <-stopped:
				if line != "" {
					fmt.Fprint(c.stderr, "\r", strings.Repeat(" ", utf8.RuneCountInString(line)), "\r")
				}
				return
			}
		}
	})
	return func() {
		close(stopped)
		drawing.Wait()
	}
}

// bar has the same length whatever is done, so each one covers the one before.
func bar(label string, done, total int) string {
	const width = 30
	filled := strings.Repeat("█", width*done/total)
	return fmt.Sprintf("%s %3d%% |%-*s| %*d/%d", label, 100*done/total, width, filled, len(fmt.Sprint(total)), done, total)
}
