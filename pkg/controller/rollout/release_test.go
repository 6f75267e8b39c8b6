package rollout

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	rt "github.com/ebb-serving/ebb/pkg/kube/kubetest"
)

// storeAsRelease1 drops what release 1 did not record of a rollout.
func storeAsRelease1(c *rt.Cluster) {
	rt.Edit(c, "app", func(ro *v1.RolloutOrchestrator) {
		p := &ro.Spec.Progress
		p.Retry, p.ServedAt, p.Fallback, p.ProbationSince = v1.RolloutRetry{}, metav1.Time{}, "", metav1.Time{}
	})
}

func TestWhatRelease1HasStored(t *testing.T) {
	rolledBack := func(c *rt.Cluster) {
		rollBack(c)
		storeAsRelease1(c)
		rt.Edit(c, second, func(pa *v1alpha1.PodAutoscaler) { pa.Spec.Reachability = v1alpha1.Unreachable })
	}
	run(t, map[string]func(*rt.Cluster){
		"a rollout that is complete is not written again": func(c *rt.Cluster) {
			update(c)
			obey(c)
			start(c, second)
			rt.Edit(c, "app", rt.Serving)
			obey(c)
			rt.Delete[*corev1.Pod](c, first)
			obey(c)
			storeAsRelease1(c)
			rt.Equal(c, "the progress", progressOf(c), v1.RolloutProgress{Target: second, LastGood: second})
		},
		"a rollback stands until its user asks for another attempt": func(c *rt.Cluster) {
			rolledBack(c)
			c.Writes()
			c.Wait(time.Hour)
			rt.Equal(c, "the writes of an hour", c.Writes(), nil)
			rt.Edit(c, "app", func(s *v1.Service) { s.Annotations = map[string]string{serving.RetryRolloutAnnotation: "now"} })
			obey(c)
			expect(c, "1 1", "1:100*")
		},
		"another attempt names what it lacks": func(c *rt.Cluster) {
			rolledBack(c)
			rt.Edit(c, second, func(rev *v1.Revision) {
				rev.Annotations[serving.RolloutAnnotationPrefix+"progressive-rollout-strategy"] = "resourceUtil"
				rev.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "db"}}}}
			})
			rt.Edit(c, "app", func(s *v1.Service) { s.Annotations = map[string]string{serving.RetryRolloutAnnotation: "now"} })
			obey(c)
			c.Wait(time.Minute)
			expect(c, "- 0", "1:100*")
			rt.Expect[*v1.RolloutOrchestrator](c, "app", apis.ConditionReady, "Unknown WaitingForPrerequisite", `Secret "db"`)
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown WaitingForPrerequisite", `Secret "db"`)
		},
	})
}
