package batch_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stintjobs/stint/internal/batch"
)

// server doubles numbers. Each round trip lasts until the test answers it, or its context ends.
type server struct {
	batch.Group[int, int]
	t       *testing.T
	answers chan error
	// connected, if set, keeps a round trip from taking its calls until it is given an error or nil.
	connected chan error
	trips     [][]int
}

type result struct {
	out int
	err error
}

func inBubble(t *testing.T, most batch.Size, test func(s *server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &server{t: t, answers: make(chan error)}
		s.Most, s.Send = most, s.send
		test(s)
	})
}

func (s *server) send(ctx context.Context, take func() []int) ([]int, error) {
	if s.connected != nil {
		if err := <-s.connected; err != nil {
			return nil, err
		}
	}
	ins := take()
	s.trips = append(s.trips, ins)
	select {
	case err := <-s.answers:
		return doubled(ins), err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func doubled(ins []int) (outs []int) {
	for _, in := range ins {
		outs = append(outs, 2*in)
	}
	return outs
}

// call starts a call of one item and n bytes, and returns once it waits.
func (s *server) call(n int) (<-chan result, context.CancelFunc) {
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan result, 1)
	go func() {
		out, err := s.Do(ctx, n, batch.Size{Items: 1, Bytes: n})
		done <- result{out, err}
	}()
	synctest.Wait()
	return done, cancel
}

func (s *server) answer(err error) {
	s.answers <- err
	synctest.Wait()
}

func (s *server) expectTrips(want ...[]int) {
	s.t.Helper()
	if !slices.EqualFunc(s.trips, want, slices.Equal) {
		s.t.Fatalf("the round trips were %v, want %v", s.trips, want)
	}
}

func (s *server) expect(done <-chan result, out int, err error) {
	s.t.Helper()
	if got := <-done; got.out != out || !errors.Is(got.err, err) {
		s.t.Fatalf("got %d, %v; want %d, %v", got.out, got.err, out, err)
	}
}

func (s *server) expectAbandoned(done <-chan result, sent bool) {
	s.t.Helper()
	err := (<-done).err
	if abandoned, ok := errors.AsType[*batch.Abandoned](err); !ok || abandoned.Sent != sent || !errors.Is(err, context.Canceled) {
		s.t.Fatalf("got %#v, want a cancelled call with Sent %t", err, sent)
	}
	synctest.Wait()
}

var (
	ample     = batch.Size{Items: 100, Bytes: 1000}
	errBroken = errors.New("broken")
)

func TestThoseWhoComeDuringARoundTripShareTheNextAndItsError(t *testing.T) {
	inBubble(t, ample, func(s *server) {
		first, _ := s.call(1)
		second, _ := s.call(2)
		third, _ := s.call(3)
		s.answer(nil)
		fourth, _ := s.call(4)
		s.answer(errBroken)
		s.answer(nil)
		s.expectTrips([]int{1}, []int{2, 3}, []int{4})
		s.expect(first, 2, nil)
		s.expect(second, 0, errBroken)
		s.expect(third, 0, errBroken)
		s.expect(fourth, 8, nil)
	})
}

func TestARoundTripIsBoundedUnlessItsFirstCallIsLarger(t *testing.T) {
	inBubble(t, batch.Size{Items: 3, Bytes: 20}, func(s *server) {
		for _, n := range []int{0, 1, 2, 3, 4, 16, 5, 99, 6} {
			s.call(n)
		}
		for range 6 {
			s.answer(nil)
		}
		s.expectTrips([]int{0}, []int{1, 2, 3}, []int{4, 16}, []int{5}, []int{99}, []int{6})
	})
}

func TestACallerWhoLeavesIsToldWhetherItsCallWasSentAndHarmsNoOther(t *testing.T) {
	inBubble(t, ample, func(s *server) {
		alone, leaveAlone := s.call(1)
		early, leaveEarly := s.call(2)
		late, leaveLate := s.call(3)
		patient, _ := s.call(4)
		leaveEarly()
		s.expectAbandoned(early, false)
		leaveAlone()
		s.expect(alone, 0, context.Canceled)
		synctest.Wait()
		leaveLate()
		s.expectAbandoned(late, true)
		s.answer(nil)
		s.expect(patient, 8, nil)
		s.expectTrips([]int{1}, []int{3, 4})
	})
}

func TestARoundTripEndsWhenAllItsCallersHaveLeft(t *testing.T) {
	inBubble(t, ample, func(s *server) {
		s.call(1)
		second, leave := s.call(2)
		s.answer(nil)
		next, _ := s.call(3)
		leave()
		s.expectAbandoned(second, true)
		s.answer(nil)
		s.expect(next, 6, nil)
	})
}

func TestACallWhoseContextHasEndedIsNotSent(t *testing.T) {
	inBubble(t, ample, func(s *server) {
		ctx, cancel := context.WithCancel(s.t.Context())
		cancel()
		done := make(chan result, 1)
		_, err := s.Do(ctx, 1, batch.Size{})
		done <- result{err: err}
		s.expectAbandoned(done, false)
		s.expectTrips()
	})
}

func TestThoseWhoComeWhileARoundTripConnectsJoinItOrShareItsFailure(t *testing.T) {
	for _, failure := range []error{nil, errBroken} {
		inBubble(t, ample, func(s *server) {
			s.connected = make(chan error)
			s.call(1)
			second, _ := s.call(2)
			s.connected <- nil
			s.answer(nil)
			third, _ := s.call(3)
			if s.connected <- failure; failure != nil {
				s.expect(second, 0, failure)
				s.expect(third, 0, failure)
				return
			}
			s.answer(nil)
			s.expect(third, 6, nil)
			s.expectTrips([]int{1}, []int{2, 3})
		})
	}
}

func TestManyCallersEachGetTheirOwnAnswerFromOneRoundTripAtATime(t *testing.T) {
	var underWay atomic.Int32
	group := batch.Group[int, int]{Most: batch.Size{Items: 7}, Send: func(ctx context.Context, take func() []int) ([]int, error) {
		defer underWay.Add(-1)
		if underWay.Add(1) > 1 {
			t.Error("two round trips are under way")
		}
		return doubled(take()), ctx.Err()
	}}
	var callers sync.WaitGroup
	for caller := range 50 {
		callers.Go(func() {
			for n := caller * 1000; n < caller*1000+200; n++ {
				ctx, cancel := context.WithCancel(t.Context())
				leaves := n%3 == 0
				if leaves {
					go cancel()
				}
				if out, err := group.Do(ctx, n, batch.Size{Items: 1}); err == nil && out != 2*n || err != nil && !leaves {
					t.Errorf("the call of %d got %d, %v", n, out, err)
				}
				cancel()
			}
		})
	}
	callers.Wait()
}
