//go:build e2e

package examples

import (
	"context"
	"fmt"
	"slices"

	"github.com/ebb-serving/ebb/pkg/protocol/explain"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/llama"
)

func runMoreModelsThanGPUs(r *reader) {
	live.NeedLocal(r, "the images are made of this machine's libraries")
	// Another walkthrough has nvidia.com/gpu meanwhile.
	const dir, gpu = "run-more-models-than-gpus/", "example.com/pooled-gpu"
	models, image := []string{"chat", "code", "legal", "math", "summary", "translate"}, llama.PushImages(r, 1)[0]
	ours := []string{"nvidia.com/gpu", gpu, "namespace: default", "namespace: " + r.ns.Name}
	r.cluster.AddGPUs(r, gpu, 2)
	history := r.ns.Record()
	r.applyOutside(r.read(dir+"pool.yaml", ours...))
	r.kubectl("", "wait", "capacitypool/gpus", "--for", "condition=Ready", "--timeout", kube.Timeout.String())
	for _, name := range models {
		r.apply(dir+"chat.yaml", "registry.example.com/team/chat:1", image, "chat", name, "nvidia.com/gpu", gpu)
	}
	for _, name := range models {
		r.ns.WaitReady(name)
	}

	// The shares come first here, because their minResidency shortens the test.
	r.kubectl(r.read(dir+"pool-with-shares.yaml", ours...), "apply", "--filename", "-")
	for _, name := range models {
		_, err := llama.Complete(r.Context(), r.cluster.Gateway.HTTP, r.ns.Host(name), 4)
		r.must(err)
	}
	kube.Eventually(r, "two warm pods under the shares", func(ctx context.Context) error {
		view, err := r.cluster.ExplainPool(ctx, "gpus")
		ourShare := explain.Namespace{Name: r.ns.Name, Guarantee: 1, Weight: 1, Held: 2}
		if err == nil && (view.Busy != 0 || view.Asleep != 4 || !slices.Contains(view.Namespaces, ourShare)) {
			err = fmt.Errorf("the pool has %+v", view)
		}
		return err
	})
	if most, failures := history.MostPods(), history.Failures(); most != 2 || len(failures) > 0 {
		r.Errorf("there were %d pods at once, want 2, and these failures: %q", most, failures)
	}
}
