//go:build e2e

package rollout

import (
	"context"
	"errors"
	"flag"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/prepull"
	"github.com/ebb-serving/ebb/test/internal/kube"
)

var pullTime = flag.Duration("pull-time", 0, "have the slow registry take at least this long")

var oneSlot = setup{strategy: resourceUtil, slots: 1, pods: 1}

// keepsItsPod checks that the first revision goes on answering, and has never been without its pod.
func (tr *trial) keepsItsPod() {
	tr.Helper()
	for range 3 {
		tr.answeredBy(1)
	}
	if _, fewestReady := tr.census.extremes(); fewestReady < 1 {
		tr.Fatal("the good pod was given up")
	}
}

func TestAnUpdateWaitsForItsSecret(t *testing.T) {
	t.Parallel()
	db := corev1.LocalObjectReference{Name: "db"}
	for user, edit := range map[string]func(*corev1.PodSpec){
		"env": func(pod *corev1.PodSpec) {
			pod.Containers[0].Env = append(pod.Containers[0].Env,
				corev1.EnvVar{Name: "DB_URL", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: db, Key: "url"}}})
		},
		"volume": func(pod *corev1.PodSpec) {
			pod.Volumes = []corev1.Volume{{Name: "db", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: db.Name}}}}
			pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "db", MountPath: "/db"}}
		},
	} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			tr := begin(t, device, oneSlot)
			tr.update(func(s *servingv1.Service) { edit(&s.Spec.Template.Spec.PodSpec) })
			tr.await("", `Secret "db", which `+user, "does not exist")
			tr.keepsItsPod()
			tr.ns.Apply("---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {url: x}}")
			tr.completes(2, 1)
			tr.end(1, 0)
		})
	}
}

// No request waits for the pull, since the old pod answers until it is over, and the new pod fetches nothing.
// The test is not parallel: a kubelet pulls one image at a time.
func TestTheImageIsPulledBeforeTheSwap(t *testing.T) {
	tr := begin(t, device, oneSlot, hardened)
	registry := startSlowRegistry(t, tr.cluster)
	tr.restrict()
	tr.update(kube.Image(registry.image))
	tr.await("", "An image is being pulled", registry.image)
	kube.Eventually(t, "the pull to begin", registry.asked)
	time.Sleep(*pullTime)
	tr.keepsItsPod()

	close(registry.release)
	tr.completes(2, 1)
	if n := registry.fetches.Load(); n != 1 {
		t.Errorf("the layer was fetched %d times", n)
	}
	kube.Eventually(t, "the pull pod to go", func(ctx context.Context) error {
		pods, err := tr.cluster.CountPods(ctx, tr.ns.Name, prepull.Label)
		if pods.All > 0 {
			return errors.New("it is there")
		}
		return err
	})
	tr.end(1, 0)
}

func TestAnImageThatANodeCannotPullCostsNoPod(t *testing.T) {
	t.Parallel()
	tr := begin(t, device, oneSlot)
	registry := startSlowRegistry(t, tr.cluster)
	registry.absent.Store(true)
	close(registry.release)
	tr.update(kube.Image(registry.image))
	tr.await("", "Unable to fetch an image", "not found")
	tr.keepsItsPod()
	registry.absent.Store(false)
	tr.completes(2, 1)
	tr.end(1, 0)
}

func TestTheImageIsPulledInTheSwapIfAsked(t *testing.T) {
	tr := begin(t, device, oneSlot, onTemplate(serving.PullBeforeSwapAnnotation, "false"))
	registry := startSlowRegistry(t, tr.cluster)
	tr.update(kube.Image(registry.image))
	kube.Eventually(t, "the pull to begin", registry.asked)
	tr.ns.WaitForPods(revision(1), 0)
	time.Sleep(*pullTime)
	close(registry.release)
	tr.completes(2, 1)
	tr.end(1, 0)
}

func hardened(s *servingv1.Service) {
	s.Spec.Template.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// restrict has the namespace enforce Pod Security and a LimitRange, which the pull pod must pass.
func (tr *trial) restrict() {
	tr.Helper()
	if _, err := tr.cluster.Kubectl(tr.Context(), "", "label", "namespace", tr.ns.Name, "pod-security.kubernetes.io/enforce=restricted"); err != nil {
		tr.Fatal(err)
	}
	tr.ns.Apply("---\n{apiVersion: v1, kind: LimitRange, metadata: {name: range}, spec: {limits: [{type: Container, min: {memory: 16Mi}, default: {memory: 256Mi}}]}}")
}
