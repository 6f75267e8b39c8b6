package kube

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"
)

// Timeout is how long a wait lasts unless it says otherwise. It only bounds a failure, so it is generous.
const Timeout = 2 * time.Minute

// A Check returns nil if what it looks for is so, and otherwise what it found instead.
type Check func(context.Context) error

// Poll repeats a check until it passes or the time is up, and then returns its last finding.
// It starts quickly and slows to twice a second.
func Poll(ctx context.Context, limit time.Duration, check Check) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	start := time.Now()
	var finding error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if finding == nil || ctx.Err() == nil {
			finding = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up after %v: %w", time.Since(start).Round(time.Second), finding)
		case <-time.After(min(20*time.Millisecond+time.Since(start)/20, 500*time.Millisecond)):
		}
	}
}

// Eventually ends the test unless the check passes within Timeout.
func Eventually(t testing.TB, what string, check Check) {
	t.Helper()
	Within(t, Timeout, what, check)
}

// Within ends the test unless the check passes within limit.
func Within(t testing.TB, limit time.Duration, what string, check Check) {
	t.Helper()
	if err := Poll(t.Context(), limit, check); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// Consistently ends the test if the check fails at any of its runs, four a second, over a period.
func Consistently(t testing.TB, period time.Duration, what string, check Check) {
	t.Helper()
	for start := time.Now(); time.Since(start) < period; time.Sleep(250 * time.Millisecond) {
		if err := check(t.Context()); err != nil {
			t.Fatalf("expecting %s, but after %v: %v", what, time.Since(start).Round(time.Millisecond), err)
		}
	}
}

// Cleanup is t.Cleanup for steps that need a context, as the test's own has ended by then.
func Cleanup(t testing.TB, step func(context.Context) error) {
	t.Helper()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Timeout)
		defer cancel()
		if err := step(ctx); err != nil {
			t.Errorf("cleaning up: %v", err)
		}
	})
}

// Together runs subtests all at once, however few "go test -parallel" allows. It is for those that mostly wait.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}
