package store

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// The ways in which Redis can fail a call. Package queue documents them.
var (
	ErrUnavailable = errors.New("redis is unavailable")
	ErrFull        = errors.New("redis is full")
	ErrEvicts      = errors.New("redis would evict jobs when it is full")
	ErrNewerFormat = errors.New("the queue was written by a newer stint")
	ErrOlderFormat = errors.New("the queue has not been upgraded yet")
)

// explain names the cause of an error from go-redis.
func explain(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if _, after, ok := strings.Cut(text, "STINTFORMAT "); ok {
		var version int
		if _, _ = fmt.Sscanf(after, "%d", &version); version < Format {
			return fmt.Errorf("%w: it has format %d; deploy this release's runner, or run stint migrate", ErrOlderFormat, version)
		}
		return fmt.Errorf("%w: it has format %d, which this program cannot read; upgrade it", ErrNewerFormat, version)
	}
	// Before version 7, Redis wraps an error from inside a script in one of its own, so these match anywhere.
	switch {
	case strings.Contains(text, "OOM command not allowed"), strings.Contains(text, "capacity quota exceeded"):
		return fmt.Errorf("%w: nothing was stored, and it will drain as jobs run", ErrFull)
	case strings.Contains(text, "READONLY"):
		return fmt.Errorf("%w: it is read-only, as a replica is", ErrUnavailable)
	case strings.HasPrefix(text, "MOVED "):
		return errors.New("redis is a cluster: start its URL with redis+cluster:// or rediss+cluster://")
	case isRefusal(err):
		return fmt.Errorf("redis: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// isRefusal reports whether Redis rejected the command itself, so that trying again would not help.
func isRefusal(err error) bool {
	if _, ok := errors.AsType[redis.Error](err); !ok {
		return false
	}
	code, _, _ := strings.Cut(err.Error(), " ")
	return (code == "ERR" || code == "NOPERM" || code == "WRONGTYPE") && !redis.IsMaxClientsError(err)
}

func isClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
