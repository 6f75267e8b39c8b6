package loop

import (
	"sync"
	"time"
)

// A Loop runs a few reconciles at once. One that has become slow gives its worker back, since
// it only waits, perhaps for a tenant's own webhook. A namespace may have only so many of those.
const (
	workers             = 8
	slowAfter           = 2 * time.Second
	mostSlowInNamespace = 8
	// mostRunning bounds a Loop's reconciles, slow or not. If it is the API server that is slow, more would only add to its load.
	mostRunning = 48
)

// An object that has been reconciled hotAfter times in a paceWindow, as in a fight
// with another controller, rests for hotPause between reconciles until the window ends.
const (
	paceWindow = 10 * time.Second
	hotAfter   = 100
	hotPause   = 100 * time.Millisecond
)

// dispatch reconciles until the queue has been shut down and is empty.
func (l *Loop) dispatch() {
	var running sync.WaitGroup
	defer running.Wait()
	shares := &shares{slow: map[string]int{}}
	busy, alive := make(chan struct{}, workers), make(chan struct{}, mostRunning)
	for {
		alive <- struct{}{}
		busy <- struct{}{}
		key, shutDown := l.queue.Get()
		if shutDown {
			return
		}
		running.Go(func() {
			defer func() { <-alive }()
			defer l.queue.Done(key)
			if wait := shares.admit(key, time.Now()); wait > 0 {
				<-busy
				l.queue.AddAfter(key, wait)
				return
			}
			slow := time.AfterFunc(slowAfter, func() { shares.addSlow(key.Namespace, 1); <-busy })
			l.process(key)
			if inTime := slow.Stop(); inTime {
				<-busy
			} else {
				shares.addSlow(key.Namespace, -1)
			}
		})
	}
}

// shares keeps an object or a namespace from taking what the others need.
type shares struct {
	mu   sync.Mutex
	slow map[string]int // by namespace
	// paces has the objects that have been reconciled in the present window, and is nil between windows.
	paces map[Key]pace
}

type pace struct {
	count int
	last  time.Time
}

// admit returns how long a reconcile must wait, or 0 if it may start.
func (s *shares) admit(key Key, now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paces == nil {
		s.paces = map[Key]pace{}
		time.AfterFunc(paceWindow, s.endWindow)
	}
	p := s.paces[key]
	switch rest := p.last.Add(hotPause).Sub(now); {
	case s.slow[key.Namespace] >= mostSlowInNamespace:
		return slowAfter
	case p.count >= hotAfter && rest > 0:
		return rest
	}
	s.paces[key] = pace{p.count + 1, now}
	return 0
}

// endWindow does not wait for the next reconcile, since the last window of a burst may name every object.
func (s *shares) endWindow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paces = nil
}

func (s *shares) addSlow(namespace string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slow[namespace] += n
	if s.slow[namespace] == 0 {
		delete(s.slow, namespace)
	}
}
