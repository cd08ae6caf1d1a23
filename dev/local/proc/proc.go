// Package proc finds, starts and ends the programs behind the local servers.
//
// It serves stint's own programs and is no stable API.
package proc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const patience = time.Minute

// A Spec says how to run a server.
type Spec struct {
	Path  string
	Args  []string
	Env   []string       // nil inherits the caller's
	Ready string         // what the server prints once it serves
	Ports []int          // for one that prints nothing then: the ports that must answer
	Quit  syscall.Signal // ends it at once, its children too; the default is SIGKILL
}

// A Process is a running server. It does not outlive the process that started it.
type Process struct {
	cmd    *exec.Cmd
	quit   syscall.Signal
	log    string
	exited chan struct{}
}

// Start runs a server in d and waits until it is ready. ctx bounds the wait, not the server's life.
//
// Readiness is read from the server's own output, because an answer on its port could come from
// another program that took the port first.
func (d *Dir) Start(ctx context.Context, spec Spec) (*Process, error) {
	log, err := os.CreateTemp(d.Path, "*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p := &Process{cmd: d.Command(context.WithoutCancel(ctx), spec.Path, spec.Args...), quit: spec.Quit, log: log.Name(), exited: make(chan struct{})}
	if p.quit == 0 {
		p.quit = syscall.SIGKILL
	}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = spec.Env, log, log
	p.cmd.SysProcAttr.Setpgid = true // Ctrl-C reaches the caller alone, which may still need the server
	dieWithParent(p.cmd.SysProcAttr, p.quit)

	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the starting thread ends, so hold on to it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		if started <- err; err != nil {
			return
		}
		d.watch(p)
		_ = p.cmd.Wait() // most servers end by a signal; the log explains the others
		d.watch(nil)
		close(p.exited)
	}()
	if err := <-started; err != nil {
		return nil, err
	}

	err = Poll(ctx, func() (bool, error) {
		select {
		case <-p.exited:
			return false, errors.New(p.cmd.ProcessState.String())
		default:
			return bytes.Contains(p.Output(), []byte(spec.Ready)) && listening(spec.Ports), nil
		}
	})
	if err != nil {
		p.Stop()
		return nil, fmt.Errorf("%s did not start: %w\n%s", filepath.Base(spec.Path), err, p.Output())
	}
	return p, nil
}

func listening(ports []int) bool {
	for _, port := range ports {
		conn, err := net.Dial("tcp", Addr(port))
		if err != nil {
			return false
		}
		_ = conn.Close()
	}
	return true
}

// PID is the server's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output is everything that the server has printed.
func (p *Process) Output() []byte {
	out, _ := os.ReadFile(p.log) // gone with its folder, and then there is nothing to show
	return out
}

// Stop ends the server at once.
func (p *Process) Stop() { p.End(p.quit) }

// End sends sig and waits for the server to exit, killing it if that takes too long.
func (p *Process) End(sig syscall.Signal) {
	_ = p.cmd.Process.Signal(sig) // fails only if it has already exited
	select {
	case <-p.exited:
	case <-time.After(patience):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// Poll calls done until it returns true or an error, ctx ends, or a minute has passed.
func Poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// OnFreePort calls start with a free loopback port, and with another if that one was taken meanwhile.
func OnFreePort(start func(port int) error) (err error) {
	for range 10 {
		if err = start(FreePort()); err == nil || !strings.Contains(strings.ToLower(err.Error()), "address already in use") {
			break
		}
	}
	return err
}

// FreePort picks a loopback port that nothing listens on. It stays below the range that the kernel
// gives to outgoing connections, so that a restarting server gets its port back, and leaves room for
// a Redis Cluster's bus, which is 10,000 higher.
func FreePort() (port int) {
	for range 100 {
		port = 10000 + rand.IntN(10000)
		if l, err := net.Listen("tcp", Addr(port)); err == nil {
			_ = l.Close()
			break
		}
	}
	return port // if none could be opened, the server's own error says why
}

// Addr is the loopback address with the given port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
