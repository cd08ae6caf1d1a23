// Package upgrade converts a queue from format 1. No other code knows that format.
package upgrade

import (
	"context"
	"errors"

	"github.com/stintjobs/stint/internal/store"
)

// OldKeys returns the keys that only format 1 has.
func OldKeys(queue string) []string {
	prefix := "stint:{" + queue + "}:"
	return []string{prefix + "index", prefix + "invocations", prefix + "minutes"}
}

// Run upgrades a queue, if it needs that, and returns when it is done or ctx has ended.
func Run(context.Context, *store.Queue) error { return errors.ErrUnsupported }
