package measure

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/test/benchmark/report"
	"github.com/ebb-serving/ebb/test/internal/audit"
)

// displacement has two Services take turns on one device, and then leaves them alone.
func (b *bench) displacement(ctx context.Context) error {
	if err := b.addDevices(ctx, 1); err != nil {
		return err
	}
	if err := b.addPool(ctx, poolv1alpha1.CapacityPoolSpec{Resource: device, MinResidency: "0s"}); err != nil {
		return err
	}
	services, _, err := b.create(ctx, 2, oneDevice, sleepy)
	if err != nil {
		return err
	}
	holder, sleeper := services[0], services[1]
	pause(ctx, rest)
	if _, err := b.gateway.Call(ctx, holder.host, 0); err != nil {
		return fmt.Errorf("calling %s: %w", holder.host, err)
	}
	for range b.Sizes.Displacements {
		if err := b.displace(ctx, holder, sleeper); err != nil {
			return err
		}
		holder, sleeper = sleeper, holder
	}
	return b.countSettledWrites(ctx, holder.namespace)
}

// displace times a request to a Service that can get a pod only in place of the holder's idle one.
func (b *bench) displace(ctx context.Context, holder, sleeper service) error {
	scale := lookFor(ctx, b.cluster.Kube.AppsV1().Deployments(holder.namespace).Watch, holder.selector(), oneServicePatience,
		func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 0 })
	pauseAtRandom(ctx, time.Second)
	began := time.Now()
	if _, err := b.gateway.Call(ctx, sleeper.host, 0); err != nil {
		return fmt.Errorf("waking %s: %w", sleeper.host, err)
	}
	total := time.Since(began)
	scaled, err := scale.wait()
	if err != nil {
		return err
	}
	if scaled.Before(began) {
		return fmt.Errorf("%s gave up its pod before the request to %s, so nothing was displaced", holder.host, sleeper.host)
	}
	b.addTime(millis("Displacement: request to the victim's scale write", 0), scaled.Sub(began))
	b.addTime(millis("Displacement: request to answer", 0), total)
	return nil
}

// countSettledWrites begins when the last request has left every window, and one pod is only being kept warm.
func (b *bench) countSettledWrites(ctx context.Context, namespace string) error {
	pause(ctx, 3*silence)
	mark, err := audit.End(b.System.AuditLog)
	if err != nil {
		return err
	}
	pause(ctx, b.Sizes.IdleSeconds.Duration())
	written, err := mark.Read()
	if err != nil {
		return err
	}
	if len(written) == 0 {
		return fmt.Errorf("%s has no write, not even to a Lease; it must be this cluster's audit log", b.System.AuditLog)
	}
	written = written.Except(audit.Leases).Where(isOwn)
	b.add(report.Figure{Name: fmt.Sprintf("Writes of a settled pool in %v", b.Sizes.IdleSeconds.Duration()), Unit: report.Writes}, float64(len(written)))
	if len(written) > 0 {
		b.outcome.Details = append(b.outcome.Details, "A settled pool wrote: "+written.String())
	}
	return b.awaitPods(ctx, namespace, 1)
}
