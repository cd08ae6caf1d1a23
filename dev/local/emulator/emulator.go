// Package emulator runs a function in AWS's Lambda Runtime Interface Emulator, without Docker.
//
// It serves stint's own programs and is no stable API.
package emulator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local/proc"
)

// A Function is what an emulator runs.
type Function struct {
	Binary  string
	Env     []string      // NAME=value; nothing is inherited from the caller
	Timeout time.Duration // whole seconds, as on Lambda
}

// An Emulator is one Lambda sandbox. Its function starts at the first Invoke and stays warm, though
// it is not frozen between invocations. After a timeout or a kill, the next Invoke starts a new process.
//
// The emulator program crashes on a second request during an invocation, so calls to Invoke take
// turns. For parallel invocations, start several emulators.
type Emulator struct {
	url     string
	dir     *proc.Dir
	process *proc.Process
	turn    chan struct{}
}

// A Result is how an invocation ended.
type Result struct {
	Body     []byte // the function's response, or its error as {"errorType", "errorMessage"}
	TimedOut bool   // the platform killed the function at its timeout
	Crashed  bool   // the process ended without answering, or failed to start; see Logs
}

// Start starts an emulator for f, installing it on first use. ctx bounds the start, not its life.
func Start(ctx context.Context, f Function) (*Emulator, error) {
	if f.Timeout < time.Second || f.Timeout%time.Second != 0 {
		return nil, fmt.Errorf("a function's timeout is a whole number of seconds, not %v", f.Timeout)
	}
	binary, err := filepath.Abs(f.Binary)
	if err == nil {
		_, err = exec.LookPath(binary)
	}
	if err != nil {
		return nil, err
	}
	path, err := install(ctx)
	if err != nil {
		return nil, err
	}
	e := &Emulator{turn: make(chan struct{}, 1)}
	if e.dir, err = proc.NewDir("lambda"); err != nil {
		return nil, err
	}
	err = proc.OnFreePort(func(port int) (err error) {
		api := proc.FreePort()
		e.url = "http://" + proc.Addr(port) + "/2015-03-31/functions/function/invocations"
		e.process, err = e.dir.Start(ctx, proc.Spec{
			Path: path,
			Args: []string{"--runtime-interface-emulator-address", proc.Addr(port), "--runtime-api-address", proc.Addr(api), binary},
			Env: append([]string{
				fmt.Sprint("AWS_LAMBDA_FUNCTION_TIMEOUT=", int(f.Timeout.Seconds())),
				// Without these, an AWS client would go looking for credentials on the network.
				"AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=local", "AWS_SECRET_ACCESS_KEY=local",
			}, f.Env...),
			Ports: []int{port, api},
			Quit:  syscall.SIGTERM, // it takes the function with it, which SIGKILL would not
		})
		return err
	})
	if err != nil {
		e.dir.Remove()
		return nil, err
	}
	return e, nil
}

// For is Start for a test. The emulator stops when the test ends, and shows its logs if the test failed.
func For(t testing.TB, f Function) *Emulator {
	t.Helper()
	e, err := Start(t.Context(), f)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the function's logs:\n%s", e.Logs())
		}
		e.Stop()
	})
	return e
}

// Invoke runs one invocation. The error is for the emulator, never for the function. If ctx ends
// first, the invocation goes on, as it does on Lambda.
func (e *Emulator) Invoke(ctx context.Context, payload []byte) (Result, error) {
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	var (
		result Result
		err    error
	)
	done := make(chan struct{})
	go func() {
		result, err = e.post(payload)
		<-e.turn
		close(done)
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (e *Emulator) post(payload []byte) (Result, error) {
	response, err := client.Post(e.url, "application/json", bytes.NewReader(payload))
	if err != nil {
		return Result{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Result{}, err
	}
	switch response.StatusCode {
	case http.StatusOK:
		return Result{Body: body, TimedOut: bytes.HasPrefix(body, []byte("Task timed out after "))}, nil
	case http.StatusBadGateway:
		return Result{Body: body, Crashed: true}, nil
	default:
		return Result{}, fmt.Errorf("the emulator answered %s: %s", response.Status, body)
	}
}

// ErrNotRunning means that there was no function process to kill.
var ErrNotRunning = errors.New("the function has no process")

// KillFunction sends SIGKILL to the function's process. An Invoke in progress returns Crashed at once.
// If there is none, the next one does, without running the handler, and the one after starts cold.
func (e *Emulator) KillFunction() error {
	for _, pid := range e.process.Children() {
		if syscall.Kill(pid, syscall.SIGKILL) == nil {
			return nil
		}
	}
	return ErrNotRunning
}

// Logs is everything that the function and the emulator have printed. It is empty after Stop.
func (e *Emulator) Logs() []byte { return e.process.Output() }

// Stop ends the function and the emulator.
func (e *Emulator) Stop() {
	e.process.Stop()
	e.dir.Remove()
}
