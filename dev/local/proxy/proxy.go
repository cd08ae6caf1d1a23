// Package proxy is a loopback TCP proxy that misbehaves on request, as a bad network does.
//
// It serves stint's own programs and is no stable API.
package proxy

import (
	"errors"
	"net"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stintjobs/stint/dev/local/proc"
)

// A Proxy passes connections on to one server. It is safe for concurrent use.
type Proxy struct {
	Addr string // 127.0.0.1:port
	URL  string // the server's URL with Addr as its host

	target  string
	running sync.WaitGroup

	mu        sync.Mutex
	listener  net.Listener // nil while refusing
	links     map[*link]struct{}
	delay     time.Duration
	blackHole bool // whether new links start as black holes
	traps     []*trap
}

// Start puts a proxy in front of the server at a URL that names a port, such as
// redis://127.0.0.1:6379 or postgres://127.0.0.1:5432/app.
func Start(serverURL string) (*Proxy, error) {
	u, err := url.Parse(serverURL)
	if err != nil || u.Port() == "" {
		return nil, errors.New("proxy: the server's URL must have a host and a port")
	}
	p := &Proxy{target: u.Host, links: map[*link]struct{}{}}
	err = proc.OnFreePort(func(port int) error {
		p.Addr = proc.Addr(port)
		return p.Heal()
	})
	if err != nil {
		return nil, err
	}
	u.Host = p.Addr
	p.URL = u.String()
	return p, nil
}

// For is Start for a test. The proxy stops when the test ends.
func For(t testing.TB, serverURL string) *Proxy {
	t.Helper()
	p, err := Start(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return p
}

// SetDelay holds every byte for d in each direction, so a round trip takes 2d longer. It does not
// limit bandwidth.
func (p *Proxy) SetDelay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// Cut closes every connection. New ones work.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Refuse closes every connection and refuses new ones until Heal, as a stopped server does.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	p.mu.Unlock()
	p.Cut()
}

// BlackHoleExisting makes the open connections swallow everything, even a close, as those of a
// thawed function do. New ones work.
func (p *Proxy) BlackHoleExisting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.blackHole.Store(true)
	}
}

// BlackHole is BlackHoleExisting for new connections too, until Heal.
func (p *Proxy) BlackHole() {
	p.mu.Lock()
	p.blackHole = true
	p.mu.Unlock()
	p.BlackHoleExisting()
}

// CutReplyTo lets the next request that contains needle through, and closes its connection when the
// server starts to answer. The returned channel is closed then.
//
// The answer is lost whatever it says. For a Redis script it may be NOSCRIPT, so run the script
// once beforehand.
func (p *Proxy) CutReplyTo(needle string) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := &trap{needle: []byte(needle), sprung: make(chan struct{})}
	p.traps = append(p.traps, t)
	return t.sprung
}

// Heal ends Refuse and BlackHole. It closes the connections that were black holes, which have lost
// bytes, and leaves the delay as it is.
func (p *Proxy) Heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blackHole = false
	for l := range p.links {
		if l.blackHole.Load() {
			l.cut()
		}
	}
	if p.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", p.Addr)
	if err != nil {
		return err
	}
	p.listener = listener
	p.running.Go(func() { p.accept(listener) })
	return nil
}

// Stop closes everything and waits for the proxy's goroutines.
func (p *Proxy) Stop() {
	p.Refuse()
	p.running.Wait()
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l := newLink(p)
		p.mu.Lock()
		l.blackHole.Store(p.blackHole)
		p.links[l] = struct{}{}
		if p.listener != listener {
			l.cut() // Refuse came between Accept and here
		}
		p.mu.Unlock()

		p.running.Go(func() {
			l.serve(client)
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}
