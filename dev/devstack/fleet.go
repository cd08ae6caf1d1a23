package devstack

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stintjobs/stint/dev/local/emulator"
)

// A Fleet is one function in several emulators, behind a stand-in for the asynchronous half
// of Lambda's Invoke API. The emulator has no such half, and takes one call at a time.
type Fleet struct {
	// URL is the stand-in's, for AWS_ENDPOINT_URL_LAMBDA. It takes any function's name.
	URL string

	server    *http.Server
	sandboxes []*emulator.Emulator
	free      chan struct{}
	onEnd     func(Invocation)

	mu    sync.Mutex
	idle  []*emulator.Emulator // the last is the warmest
	wakes []string
}

// An Invocation is one that has ended.
type Invocation struct {
	Event string
	emulator.Result
}

// StartFleet starts size emulators, in which AWS clients call the fleet itself unless f.Env says otherwise.
// onEnd, which may be nil, is called after each invocation.
func StartFleet(ctx context.Context, f emulator.Function, size int, onEnd func(Invocation)) (*Fleet, error) {
	fleet := &Fleet{free: make(chan struct{}, size), onEnd: onEnd}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /2015-03-31/functions/{name}/invocations", fleet.accept)
	var err error
	if fleet.server, fleet.URL, err = listen(0, routes); err != nil {
		return nil, err
	}
	f.Env = append([]string{"AWS_ENDPOINT_URL_LAMBDA=" + fleet.URL}, f.Env...)
	for range size {
		e, err := emulator.Start(ctx, f)
		if err != nil {
			fleet.Stop()
			return nil, err
		}
		fleet.sandboxes = append(fleet.sandboxes, e)
		fleet.release(e)
	}
	return fleet, nil
}

func (f *Fleet) accept(w http.ResponseWriter, r *http.Request) {
	event, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || r.Header.Get("X-Amz-Invocation-Type") != "Event" || !strings.HasPrefix(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 ") {
		http.Error(w, "only signed, asynchronous invocations of up to 1 MB are served", http.StatusBadRequest)
		return
	}
	f.mu.Lock()
	f.wakes = append(f.wakes, string(event))
	f.mu.Unlock()
	go f.Invoke(context.WithoutCancel(r.Context()), event) //nolint:errcheck // as on Lambda, the caller is gone
	w.WriteHeader(http.StatusAccepted)
}

// Invoke runs one invocation in the warmest free sandbox, waiting for one if need be.
// Once begun, it runs to its end whatever becomes of ctx.
func (f *Fleet) Invoke(ctx context.Context, event []byte) (emulator.Result, error) {
	select {
	case <-f.free:
	case <-ctx.Done():
		return emulator.Result{}, ctx.Err()
	}
	f.mu.Lock()
	e := f.idle[len(f.idle)-1]
	f.idle = f.idle[:len(f.idle)-1]
	f.mu.Unlock()

	result, err := e.Invoke(context.WithoutCancel(ctx), event)
	f.release(e)
	if err == nil && f.onEnd != nil {
		f.onEnd(Invocation{string(event), result})
	}
	return result, err
}

func (f *Fleet) release(e *emulator.Emulator) {
	f.mu.Lock()
	f.idle = append(f.idle, e)
	f.mu.Unlock()
	f.free <- struct{}{}
}

// Wakes returns the events of the asynchronous invocations so far.
func (f *Fleet) Wakes() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.wakes)
}

// Busy counts the invocations under way.
func (f *Fleet) Busy() int { return cap(f.free) - len(f.free) }

// KillRunning sends SIGKILL to every invocation under way.
func (f *Fleet) KillRunning() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.sandboxes {
		if !slices.Contains(f.idle, e) {
			_ = e.KillFunction() // it may have just ended
		}
	}
}

// Logs is everything that the sandboxes have printed, one after another.
func (f *Fleet) Logs() (logs []byte) {
	for _, e := range f.sandboxes {
		logs = append(logs, e.Logs()...)
	}
	return logs
}

// Stop ends the stand-in and every sandbox.
func (f *Fleet) Stop() {
	_ = f.server.Close()
	var stopping sync.WaitGroup
	for _, e := range f.sandboxes {
		stopping.Go(e.Stop)
	}
	stopping.Wait()
}

// listen serves h on a loopback port, a free one if port is 0.
func listen(port int, h http.Handler) (server *http.Server, url string, err error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return nil, "", err
	}
	server = &http.Server{Handler: h, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	return server, "http://" + listener.Addr().String(), nil
}
