package local

import (
	"context"
	"syscall"

	"github.com/stintjobs/stint/dev/local/proc"
)

// A Shutdown is a way for a server to go down.
type Shutdown int

const (
	// Clean lets the server save its data and close its connections.
	Clean Shutdown = iota
	// Kill is kill -9.
	Kill
)

// server is the life cycle that Redis and Postgres share. Its methods are not for concurrent use.
type server struct {
	dir     *proc.Dir
	spec    proc.Spec
	process *proc.Process
}

// Down ends the server and keeps its data, for Up.
func (s *server) Down(how Shutdown) {
	if how == Kill {
		s.process.End(syscall.SIGKILL)
	} else {
		s.process.End(syscall.SIGINT) // to Postgres, SIGTERM means "once every client has left"
	}
}

// Up starts the server again after Down, on the same port and data.
func (s *server) Up(ctx context.Context) error {
	// The children of a killed server hold its port and memory until they notice.
	var last error
	if err := proc.Poll(ctx, func() (bool, error) {
		last = s.start(ctx)
		return last == nil, nil
	}); err != nil {
		return last
	}
	return nil
}

// Restart is Down, then Up.
func (s *server) Restart(ctx context.Context, how Shutdown) error {
	s.Down(how)
	return s.Up(ctx)
}

// Stop ends the server and deletes its data. Calling it again does nothing.
func (s *server) Stop() {
	if s.process != nil {
		s.process.Stop()
	}
	s.dir.Remove()
}

// PID is the id of the server's process, which changes at a restart.
func (s *server) PID() int { return s.process.PID() }

func (s *server) start(ctx context.Context) error {
	process, err := s.dir.Start(ctx, s.spec)
	if err == nil {
		s.process = process
	}
	return err
}
