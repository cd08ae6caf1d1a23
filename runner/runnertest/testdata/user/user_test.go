// Package user stands for a user's module. It has no TestMain.
package user

import (
	"context"
	"fmt"
	"testing"

	"github.com/stintjobs/stint/runner"
	"github.com/stintjobs/stint/runner/job"
	"github.com/stintjobs/stint/runner/runnertest"
)

var send = job.Kind[int]("send")

func TestRedisOnly(t *testing.T) {
	h := runnertest.New(t)
	h.Use(runner.Handle(send, func(context.Context, int) error { return nil }))
	fmt.Println(h.Wait(h.Enqueue(send.New(1))).State)
}

func TestBothServers(t *testing.T) {
	h := runnertest.New(t)
	fmt.Println(h.RedisURL(), h.DatabaseURL())
}

func TestNoGuard(t *testing.T) {
	runnertest.DieAtEachStep(t, func(t *testing.T, h *runnertest.Harness) {
		sent := 0
		h.Use(runner.Handle(send, func(context.Context, int) error { sent++; return nil }))
		if h.Wait(h.Enqueue(send.New(1))); sent != 1 {
			t.Errorf("sent %d times", sent)
		}
	})
}

func TestNoJob(t *testing.T) {
	runnertest.DieAtEachStep(t, func(*testing.T, *runnertest.Harness) {})
}

func TestLeftoverState(t *testing.T) {
	first := true
	runnertest.DieAtEachStep(t, func(_ *testing.T, h *runnertest.Harness) {
		h.Use(runner.Handle(send, func(context.Context, int) error { return nil }))
		if first {
			h.Wait(h.Enqueue(send.New(1)))
		}
		first = false
	})
}
