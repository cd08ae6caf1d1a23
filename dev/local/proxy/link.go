package proxy

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// A trap waits for a request whose reply is to be lost.
type trap struct {
	needle []byte
	sprung chan struct{}
}

// A link is a client's connection and the one to the server that it stands for.
type link struct {
	proxy     *Proxy
	open      context.Context
	cut       context.CancelFunc
	blackHole atomic.Bool
	trap      atomic.Pointer[trap] // set once the next reply is to be lost
	previous  []byte               // the last piece of request, since a needle can span two
}

// A piece is the bytes of one read, on their way.
type piece struct {
	data []byte
	due  time.Time
}

func newLink(p *Proxy) *link {
	l := &link{proxy: p}
	l.open, l.cut = context.WithCancel(context.Background())
	return l
}

// serve carries bytes both ways until the link is cut.
func (l *link) serve(client net.Conn) {
	defer l.cut()
	defer client.Close()
	server, err := new(net.Dialer).DialContext(l.open, "tcp", l.proxy.target)
	switch {
	case err == nil:
		defer server.Close()
		l.carry(client, server, l.passRequest)
		l.carry(server, client, l.passReply)
	case !l.blackHole.Load():
		return
	}
	<-l.open.Done()
}

// carry copies in one direction. Reading runs ahead of writing, so that delays overlap.
func (l *link) carry(from, to net.Conn, pass func([]byte) bool) {
	pieces := make(chan piece, 1024)
	l.proxy.running.Go(func() {
		defer close(pieces)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if data := bytes.Clone(buffer[:n]); !l.blackHole.Load() && pass(data) {
				l.proxy.mu.Lock()
				due := time.Now().Add(l.proxy.delay)
				l.proxy.mu.Unlock()
				pieces <- piece{data, due}
			}
		}
	})
	l.proxy.running.Go(func() {
		for p := range pieces {
			select {
			case <-time.After(time.Until(p.due)):
				_, _ = to.Write(p.data) // the other direction's read sees a broken connection
			case <-l.open.Done():
			}
		}
		if !l.blackHole.Load() {
			l.cut()
		}
	})
}

func (l *link) passRequest(data []byte) bool {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, t := range p.traps {
		tail := l.previous[max(0, len(l.previous)-max(0, len(t.needle)-1)):]
		if bytes.Contains(slices.Concat(tail, data), t.needle) && l.trap.CompareAndSwap(nil, t) {
			p.traps = slices.Delete(p.traps, i, i+1)
			break
		}
	}
	l.previous = data
	return true
}

func (l *link) passReply([]byte) bool {
	t := l.trap.Load()
	if t != nil && l.open.Err() == nil {
		close(t.sprung) // first, so that it is closed by the time the client sees the cut
		l.cut()
	}
	return t == nil
}
