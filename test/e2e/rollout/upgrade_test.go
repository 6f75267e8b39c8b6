//go:build e2e

package rollout

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
)

func inSystem(t *testing.T, args ...string) string {
	t.Helper()
	out, err := live.Get(t).Kubectl(t.Context(), "", append([]string{"-n", kube.SystemNamespace}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func sidecarImage(t *testing.T) string {
	t.Helper()
	return inSystem(t, "get", "configmap", "config-deployment", "-o", "jsonpath={.data.queue-sidecar-image}")
}

func setSidecar(t *testing.T, image string) {
	t.Helper()
	live.Get(t).SetConfig(t, "config-deployment", map[string]string{"queue-sidecar-image": image})
}

// retagged names the same image in other words: beside a digest, a tag is ignored.
func retagged(t *testing.T, image string) string {
	t.Helper()
	name, digest, pinned := strings.Cut(image, "@")
	if !pinned {
		t.Skipf("the sidecar's image %s has no digest", image)
	}
	if strings.Contains(path.Base(name), ":") {
		return name + "-next@" + digest
	}
	return name + ":next@" + digest
}

// runs waits until the first revision has so many pods, all ready and with that sidecar.
func (tr *trial) runs(sidecar string, pods int) {
	tr.Helper()
	kube.Eventually(tr, "the sidecar "+sidecar, func(ctx context.Context) error {
		for _, pod := range tr.ns.Pods(revision(1)) {
			if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == sidecar }) {
				return fmt.Errorf("%s has another", pod.Name)
			}
		}
		return tr.ns.HasPods(revision(1), pods)(ctx)
	})
	tr.answeredBy(1)
}

func (tr *trial) podsCurrent(want string, words ...string) {
	tr.Helper()
	kube.Eventually(tr, "PodsCurrent to be "+want, func(ctx context.Context) error {
		rev, err := tr.cluster.Serving.ServingV1().Revisions(tr.ns.Name).Get(ctx, revision(1), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if c := rev.Status.GetCondition(servingv1.RevisionConditionPodsCurrent); c != nil {
			return says(c, want, words)
		}
		return fmt.Errorf("it has only %v", rev.Status.Conditions)
	})
}

func TestUpgradeUnderLoad(t *testing.T) {
	spare := begin(t, device, setup{strategy: availability, slots: 3, pods: 2})
	full := begin(t, quota, setup{strategy: resourceUtil, slots: 2, pods: 2})
	single := begin(t, device, setup{strategy: resourceUtil, slots: 1, pods: 1})
	claimed := begin(t, claim, setup{strategy: resourceUtil, slots: 1, pods: 1})
	shared := begin(t, sharedClaim, setup{slots: 1, pods: 1})

	next := retagged(t, sidecarImage(t))
	components := []string{"deployment/controller", "statefulset/autoscaler", "deployment/activator"}
	inSystem(t, append([]string{"rollout", "restart"}, components...)...)
	setSidecar(t, next)
	for _, component := range components {
		inSystem(t, "rollout", "status", "--timeout=2m", component)
	}
	spare.runs(next, 2)
	full.runs(next, 2)
	single.runs(next, 1)
	claimed.runs(next, 1)
	shared.runs(next, 1)
	kube.Eventually(t, "the old components to go", func(ctx context.Context) error {
		pods, err := spare.cluster.CountPods(ctx, kube.SystemNamespace, "app")
		if err == nil && pods.Ready < pods.All {
			err = fmt.Errorf("there are %+v", pods)
		}
		return err
	})
	spare.end(3, 2)
	full.end(2, 1)
	single.end(1, 0)
	claimed.end(1, 0)
	shared.end(1, 0)
}

func TestANewSidecarWaitsForRoom(t *testing.T) {
	for _, limit := range limitsOf("") {
		t.Run(string(limit), func(t *testing.T) {
			tr := begin(t, limit, setup{strategy: availability, slots: 2, pods: 2})
			next := retagged(t, sidecarImage(t))
			setSidecar(t, next)
			tr.podsCurrent("Unknown WaitingForCapacity", "2 old left", tr.words())
			if _, err := tr.cluster.Kubectl(t.Context(), "", "annotate", "-n", tr.ns.Name, "revision", revision(1), "ebb.dev/when-full=swap"); err != nil {
				t.Fatal(err)
			}
			tr.runs(next, 2)
			tr.end(3, 1)
		})
	}
}

func TestABadSidecarGivesTheOnlySlotBack(t *testing.T) {
	for _, limit := range limitsOf("") {
		t.Run(string(limit), func(t *testing.T) {
			tr := begin(t, limit, setup{strategy: resourceUtil, slots: 1, pods: 1})
			good := sidecarImage(t)
			// The autoscaler exits at once in a sidecar's place.
			setSidecar(t, inSystem(t, "get", "statefulset", "autoscaler", "-o", "jsonpath={.spec.template.spec.containers[0].image}"))
			tr.podsCurrent("False RolledBack", "A container exits", "exited with code 1")
			tr.runs(good, 1)
			tr.ns.WaitReady(service)
			tr.end(1, 0)
		})
	}
}

func TestAnUpgradeKeepsTheOnlyPodUntilANewOneCanStart(t *testing.T) {
	tr := begin(t, device, setup{strategy: resourceUtil, slots: 1, pods: 1})
	kubectl := func(args ...string) {
		t.Helper()
		if _, err := tr.cluster.Kubectl(t.Context(), "", append([]string{"-n", tr.ns.Name}, args...)...); err != nil {
			t.Fatal(err)
		}
	}
	good, pod := sidecarImage(t), tr.ns.Pods(revision(1))[0].Name
	name, _, _ := strings.Cut(good, "@")

	setSidecar(t, name+"@sha256:"+strings.Repeat("0", 64))
	tr.podsCurrent("Unknown ImageMissing", "Unable to fetch an image", "not found")
	kubectl("create", "quota", "demands-limits", "--hard=limits.memory=100Gi")
	kubectl("wait", "quota/demands-limits", "--for=jsonpath={.status.used}")
	next := retagged(t, good)
	setSidecar(t, next)
	tr.podsCurrent("Unknown AdmissionRefused", "demands-limits")
	if pods := tr.ns.Pods(revision(1)); len(pods) != 1 || pods[0].Name != pod || pods[0].DeletionTimestamp != nil {
		t.Errorf("it has given up the pod %s", pod)
	}

	kubectl("delete", "quota", "demands-limits")
	tr.runs(next, 1)
	tr.end(1, 0)
}
