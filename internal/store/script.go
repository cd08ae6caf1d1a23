package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack/v5"
)

//go:embed lua
var lua embed.FS

// library is lua/lib as one text. base.lua declares all that is shared; each other file gets a scope of its own.
var library = sync.OnceValue(func() string {
	const base = "lua/lib/base.lua"
	names, _ := fs.Glob(lua, "lua/lib/*.lua") // the pattern is valid
	var text strings.Builder
	text.WriteString(source(base))
	for _, name := range names {
		if name != base {
			text.WriteString("do\n" + source(name) + "end\n")
		}
	}
	return text.String()
})

func source(name string) string {
	text, err := lua.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// script is one file of lua/, joined to the library when it is first run.
type script func() *redis.Script

func newScript(name string) script {
	return sync.OnceValue(func() *redis.Script { return redis.NewScript(library() + source("lua/"+name+".lua")) })
}

// Caller numbers calls, so that a script can tell a resend from a new call. It has one under way at a time.
type Caller struct {
	Token string `msgpack:"caller"`
	Call  int    `msgpack:"call"`
}

// NewCaller returns a caller that Redis has never seen.
func NewCaller() Caller { return Caller{Token: rand.Text()[:16]} }

func (c *Caller) sign(as Caller) { *c = as }

// signed is a request that embeds a Caller.
type signed interface{ sign(Caller) }

// transition runs a script that changes the queue. Callers are reused, so that Redis
// keeps one reply per concurrent call, not one per call.
func transition[Reply any](ctx context.Context, q *Queue, s script, request signed) (Reply, contents, error) {
	q.callersMu.Lock()
	var caller *Caller
	if last := len(q.callers) - 1; last >= 0 {
		caller, q.callers = q.callers[last], q.callers[:last]
	} else {
		caller = new(NewCaller())
	}
	q.callersMu.Unlock()
	defer func() {
		q.callersMu.Lock()
		defer q.callersMu.Unlock()
		q.callers = append(q.callers, caller)
	}()

	caller.Call++
	request.sign(*caller)
	return call[Reply](ctx, q, s, request)
}

// contents is the records and the states that follow a reply's groups, as go-redis returns them.
type contents struct{ records, states []any }

func call[Reply, Request any](ctx context.Context, q *Queue, s script, request Request) (Reply, contents, error) {
	var reply Reply
	var packed bytes.Buffer
	if err := encode(&packed, request); err != nil {
		return reply, contents{}, err
	}
	parts, err := resend(ctx, q, func() ([]any, error) { return s().Run(ctx, q.client, q.keys, packed.Bytes()).Slice() })
	if err != nil {
		return reply, contents{}, explain(err)
	}
	head, _ := parts[0].(string)
	records, _ := parts[1].([]any)
	states, _ := parts[2].([]any)
	if err := decode(head, &reply); err != nil {
		return reply, contents{}, fmt.Errorf("unreadable reply from redis: %w", err)
	}
	return reply, contents{records, states}, nil
}

// resend repeats a command that met a closed connection. go-redis does not after a reset, and gives up after
// four, though a server that closed one idle connection has closed them all. resend also returns
// when ctx ends, even on a client that would go on waiting.
func resend[T any](ctx context.Context, q *Queue, command func() (T, error)) (T, error) {
	const leastTries, mostTries = 2, 32
	send := func() (T, error) {
		for try := 1; ; try++ {
			value, err := command()
			if !isClosed(err) || try == mostTries || try >= leastTries && q.client.PoolStats().IdleConns == 0 {
				return value, err
			}
		}
	}
	if !q.ignoresDeadlines || ctx.Done() == nil {
		return send()
	}

	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = send()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func encode[T any](to *bytes.Buffer, value T) error {
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(to)
	encoder.UseCompactInts(true)
	return encoder.Encode(value)
}

// pack encodes a struct of strings and numbers, which cannot fail.
func pack[T any](value T) string {
	var packed bytes.Buffer
	if err := encode(&packed, value); err != nil {
		panic(err)
	}
	return packed.String()
}

func decode[T any](packed string, value *T) error {
	decoder := msgpack.GetDecoder()
	defer msgpack.PutDecoder(decoder)
	decoder.Reset(strings.NewReader(packed))
	return decoder.Decode(value)
}
