package measure

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// A lifetime is when a pod was first seen to have a node, to be told to go, and to hold nothing any more.
type lifetime struct{ placed, removed, ended time.Time }

// lifetimes are by the pods' names.
type lifetimes map[string]lifetime

func (all lifetimes) see(pod *corev1.Pod, gone bool, now time.Time) {
	if pod.Spec.NodeName == "" {
		return
	}
	l := all[pod.Name]
	if l.placed.IsZero() {
		l.placed = now
	}
	if l.removed.IsZero() && pod.DeletionTimestamp != nil {
		l.removed = now
	}
	if l.ended.IsZero() && (gone || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed) {
		l.ended = now
	}
	all[pod.Name] = l
}

// watchLifetimes follows a namespace's pods until stop is called.
func (b *bench) watchLifetimes(ctx context.Context, namespace string) (stop func() lifetimes, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	all, factory := lifetimes{}, informers.NewSharedInformerFactoryWithOptions(b.cluster.Kube, 0, informers.WithNamespace(namespace))
	stop = func() lifetimes {
		cancel()
		factory.Shutdown()
		return all
	}
	see := func(object any, gone bool) {
		if pod, is := object.(*corev1.Pod); is {
			all.see(pod, gone, time.Now())
		}
	}
	handler, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { see(object, false) },
		UpdateFunc: func(_, object any) { see(object, false) },
		DeleteFunc: func(object any) { see(object, true) },
	})
	factory.Start(ctx.Done())
	if err != nil || !cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
		err = errors.Join(err, ctx.Err())
		stop()
		return nil, err
	}
	return stop, nil
}

// starts returns how long pods took from having a node to their first request. It leaves out a pod whose
// first request was sent after it had its node, since that pod may have been waiting for the request.
func (all lifetimes) starts(calls []call) (spans []time.Duration) {
	first := map[string]call{}
	for _, c := range calls {
		if earlier, seen := first[c.pod]; c.err == nil && (!seen || c.began().Before(earlier.began())) {
			first[c.pod] = c
		}
	}
	for pod, c := range first {
		if placed := all[pod].placed; c.sent.Before(placed) {
			spans = append(spans, c.began().Sub(placed))
		}
	}
	return spans
}

// stops returns how long removed pods held their devices after their last answer.
func (all lifetimes) stops(calls []call) (spans []time.Duration) {
	last := map[string]time.Time{}
	for _, c := range calls {
		if c.answered.After(last[c.pod]) {
			last[c.pod] = c.answered
		}
	}
	for pod, l := range all {
		if !l.removed.IsZero() && !l.ended.IsZero() {
			spans = append(spans, min(l.ended.Sub(l.removed), l.ended.Sub(last[pod])))
		}
	}
	return spans
}
