package measure

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	poolv1alpha1 "github.com/ebb-serving/ebb/pkg/apis/pool/v1alpha1"
	"github.com/ebb-serving/ebb/test/internal/kube"
)

// device is a made-up extended resource, which stands in for a GPU.
const device corev1.ResourceName = "example.com/benchmark-gpu"

// oneDevice has each pod take one.
var oneDevice = kube.Devices(device, 1)

// addDevices gives the cluster's only node so many for as long as the job lasts.
func (b *bench) addDevices(ctx context.Context, count int) error {
	nodes, err := b.cluster.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(nodes.Items) != 1 {
		return fmt.Errorf("the cluster has %d nodes; use one with a single node, which gets the made-up devices", len(nodes.Items))
	}
	set := func(ctx context.Context, amount string) error {
		patch := fmt.Appendf(nil, `{"status": {"capacity": {%q: %s}, "allocatable": {%[1]q: %[2]s}}}`, device, amount)
		_, err := b.cluster.Kube.CoreV1().Nodes().Patch(ctx, nodes.Items[0].Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}
	b.undo = append(b.undo, func(ctx context.Context) error { return set(ctx, "null") })
	return set(ctx, fmt.Sprintf(`"%d"`, count))
}

// addPool makes a CapacityPool that lasts as long as the job, and waits until it is Ready.
func (b *bench) addPool(ctx context.Context, spec poolv1alpha1.CapacityPoolSpec) error {
	pools := b.cluster.Serving.PoolV1alpha1().CapacityPools()
	made, err := pools.Create(ctx, &poolv1alpha1.CapacityPool{ObjectMeta: metav1.ObjectMeta{Name: "benchmark"}, Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating a CapacityPool: %w", err)
	}
	b.undo = append(b.undo, func(ctx context.Context) error { return pools.Delete(ctx, made.Name, metav1.DeleteOptions{}) })
	return kube.Poll(ctx, oneServicePatience, func(ctx context.Context) error {
		pool, err := pools.Get(ctx, made.Name, metav1.GetOptions{})
		if err == nil && !pool.IsReady() {
			err = fmt.Errorf("the CapacityPool is not Ready: %v", pool.Status.Conditions)
		}
		return err
	})
}
