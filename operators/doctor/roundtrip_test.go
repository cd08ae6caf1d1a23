package doctor

import (
	"errors"
	"testing"
	"time"
)

func TestASlowOrFailedPingIsNotOK(t *testing.T) {
	t.Parallel()
	if f := roundTrip("ping", func() error { time.Sleep(slowRoundTrip + time.Millisecond); return nil }); f.Status != Warn {
		t.Errorf("a slow ping gave %+v", f)
	}
	if f := roundTrip("ping", func() error { return errors.New("reset") }); f.Status != Unknown {
		t.Errorf("a failed ping gave %+v", f)
	}
}
