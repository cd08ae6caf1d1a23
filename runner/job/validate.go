package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits on one job.
const (
	MaxArgsBytes   = 1 << 20
	MaxResultBytes = 256 << 10
	// MaxDepth is how deeply arguments and results may nest. Listings wrap them, and JSON readers give up on great depths.
	MaxDepth     = 1000
	MaxNameBytes = 256 // an id, a kind, a tenant or a key
	MaxDelay     = 3653 * 24 * time.Hour
)

// ErrTooLarge is wrapped by every error about a limit on size.
var ErrTooLarge = errors.New("too large")

// FieldError says which part of a job is wrong. Field is its name in JSON.
type FieldError struct {
	Field string
	Err   error
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

func invalid(field, reason string) error {
	return &FieldError{Field: field, Err: errors.New(reason)}
}

func (s *Spec) validate() error {
	switch {
	case s.Kind == "":
		return invalid("kind", "is missing")
	case len(s.Args) > MaxArgsBytes:
		return &FieldError{Field: "args", Err: fmt.Errorf("%w: %d bytes, and the limit is 1 MiB", ErrTooLarge, len(s.Args))}
	case CheckDepth(s.Args) != nil:
		return &FieldError{Field: "args", Err: CheckDepth(s.Args)}
	case s.Priority < math.MinInt32 || s.Priority > math.MaxInt32:
		return invalid("priority", "must be from -2147483648 to 2147483647")
	case s.Attempts < 0:
		return invalid("attempts", "is negative")
	case !s.At.IsZero() && s.Delay != 0:
		return invalid("at", "cannot be combined with a delay")
	case !s.At.IsZero() && time.Until(s.At) > MaxDelay:
		return invalid("at", "is over the limit of 10 years from now")
	}
	return cmp.Or(
		CheckName("kind", s.Kind),
		CheckName("id", s.ID),
		CheckName("tenant", s.Tenant),
		checkDelay("delay", s.Delay),
		s.Backoff.validate(),
		s.validateWindows(),
	)
}

func (s *Spec) validateWindows() error {
	debounced, throttled := s.Debounce != Window{}, s.Throttle != Window{}
	switch {
	case debounced && throttled:
		return invalid("debounce", "cannot be combined with throttle")
	case debounced && (s.Delay != 0 || !s.At.IsZero()):
		return invalid("debounce", "cannot be combined with a delay or a time: its window is the delay")
	case debounced:
		return s.Debounce.validate("debounce")
	case throttled && s.Throttle.Length == 0:
		return invalid("throttle.window", "is missing")
	case throttled:
		return s.Throttle.validate("throttle")
	}
	return nil
}

func (w Window) validate(field string) error {
	if w.Key == "" {
		return invalid(field+".key", "is empty")
	}
	return cmp.Or(CheckName(field+".key", w.Key), checkDelay(field+".window", w.Length))
}

// CheckName returns a [*FieldError] unless name can be an id, a kind, a tenant or a key:
// up to 256 bytes of UTF-8 without control characters.
func CheckName(field, name string) error {
	switch {
	case len(name) > MaxNameBytes:
		return &FieldError{Field: field, Err: fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(name), MaxNameBytes)}
	case strings.ContainsRune(name, utf8.RuneError):
		// That is also what JSON makes of half an emoji, which would turn different ids into one.
		return invalid(field, "is not valid UTF-8, or holds the replacement character U+FFFD")
	case strings.ContainsFunc(name, unicode.IsControl):
		return invalid(field, "holds a control character")
	}
	return nil
}

// CheckDepth returns an error wrapping [ErrTooLarge] if some JSON nests deeper than [MaxDepth].
func CheckDepth(text []byte) error {
	if len(text) <= MaxDepth || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= MaxDepth {
		return nil
	}
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ']' || c == '}'):
			depth--
		case !quoted && (c == '[' || c == '{'):
			if depth++; depth > MaxDepth {
				return fmt.Errorf("%w: it nests over %d deep", ErrTooLarge, MaxDepth)
			}
		}
	}
	return nil
}

func checkDelay(field string, d time.Duration) error {
	switch {
	case d < 0:
		return invalid(field, "is negative")
	case d > MaxDelay:
		return invalid(field, "is over the limit of 10 years")
	}
	return nil
}
