package gc

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/kube/child"
	rt "github.com/ebb-serving/ebb/pkg/kube/kubetest"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// populate makes the reserve revisions 1 to 5, created 50 to 10 hours ago and last
// active 5 to 1 hours ago. The fifth is the newest and the fourth the latest ready.
func populate(c *rt.Cluster) {
	config := &v1.Configuration{ObjectMeta: rt.Meta("hello")}
	config.Generation, config.Status.ObservedGeneration = 5, 5
	config.Status.LatestCreatedRevisionName, config.Status.LatestReadyRevisionName = "5", "4"
	rt.Create(c, config)
	for i := 1; i <= 5; i++ {
		ago := time.Duration(i-6) * time.Hour
		rev := &v1.Revision{ObjectMeta: child.Meta(config, fmt.Sprint(i),
			map[string]string{serving.ConfigurationLabel: "hello", serving.ConfigurationGenerationLabel: fmt.Sprint(i), serving.RoutingStateLabel: "reserve"},
			map[string]string{serving.RoutingStateModifiedAnnotation: time.Now().Add(ago).Format(time.RFC3339)})}
		rev.CreationTimestamp = metav1.NewTime(time.Now().Add(10 * ago))
		rt.Create(c, rev)
	}
}

func left(c *rt.Cluster) (names string) {
	for _, name := range "12345" {
		if rt.Exists[*v1.Revision](c, string(name)) {
			names += string(name)
		}
	}
	return names
}

func TestRetention(t *testing.T) {
	const created, active, least, most = "retain-since-create-time", "retain-since-last-active-time", "min-non-active-revisions", "max-non-active-revisions"
	first := func(edit func(*v1.Revision)) func(*rt.Cluster) {
		return func(c *rt.Cluster) { rt.Edit(c, "1", edit) }
	}
	none := []string{least, "0", most, "0"}
	for rule, tt := range map[string]struct {
		prepare  func(*rt.Cluster)
		settings []string
		wait     time.Duration
		want     string
	}{
		"stock settings keep twenty, however old":     {wait: 1000 * time.Hour, want: "12345"},
		"stale means past both windows":               {settings: []string{created, "35h", active, "270m", least, "0"}, want: "2345"},
		"a disabled window does not protect":          {settings: []string{created, "35h", active, "disabled", least, "0"}, want: "345"},
		"with both windows disabled nothing is stale": {settings: []string{created, "disabled", active, "disabled", least, "0"}, wait: 1000 * time.Hour, want: "12345"},
		"the minimum is kept, the youngest first":     {settings: []string{created, "0s", active, "0s", least, "1"}, want: "345"},
		"the maximum takes those that are not stale":  {settings: []string{least, "0", most, "2"}, want: "2345"},
		"time alone makes a revision stale":           {settings: []string{least, "0"}, wait: 11*time.Hour + time.Minute, want: "345"},
		"the newest and the latest ready stay":        {settings: none, want: "45"},
		"no-gc protects": {
			prepare: first(func(r *v1.Revision) { r.Annotations[serving.NoGCAnnotation] = "True" }), settings: none, want: "145",
		},
		"an active revision stays": {
			prepare: first(func(r *v1.Revision) { r.Labels[serving.RoutingStateLabel] = "active" }), settings: none, want: "145",
		},
		"another's revision stays": {prepare: first(func(r *v1.Revision) { r.OwnerReferences = nil }), settings: none, want: "145"},
		"one that a route has just named stays": {
			prepare: func(c *rt.Cluster) {
				rt.Create(c, &v1.Route{ObjectMeta: rt.Meta("back"), Spec: v1.RouteSpec{Traffic: []v1.TrafficTarget{{RevisionName: "2"}}}})
			},
			settings: none, want: "245",
		},
	} {
		t.Run(rule, func(t *testing.T) {
			rt.Run(t, func(c *rt.Cluster) {
				populate(c)
				if tt.prepare != nil {
					tt.prepare(c)
				}
				for i := 0; i < len(tt.settings); i += 2 {
					c.Configure(settings.RetentionMap, tt.settings[i], tt.settings[i+1])
				}
				c.Wait(tt.wait)
				rt.Equal(c, "the revisions left", left(c), tt.want)
			}, New)
		})
	}
}

func collectAtOnce(c *rt.Cluster) {
	c.Configure(settings.RetentionMap, "min-non-active-revisions", "0")
	c.Configure(settings.RetentionMap, "max-non-active-revisions", "0")
}

func TestARevisionStaysUntilItIsDrained(t *testing.T) {
	const timeout = 300 * time.Second
	autoscaler := func(edit func(*v1alpha1.PodAutoscaler)) func(*rt.Cluster) {
		return func(c *rt.Cluster) { rt.Edit(c, "1", edit) }
	}
	pod := func(phase corev1.PodPhase) func(*rt.Cluster) {
		return func(c *rt.Cluster) {
			uid := string(rt.Get[*v1.Revision](c, "1").UID)
			rt.Create(c, &corev1.Pod{ObjectMeta: rt.Meta("pod", serving.RevisionUIDLabel, uid), Status: corev1.PodStatus{Phase: phase}})
		}
	}
	for rule, tt := range map[string]struct {
		prepare func(*rt.Cluster)
		stays   bool
	}{
		"an idle one goes":                    {prepare: func(*rt.Cluster) {}},
		"a pod that has ended holds nothing":  {prepare: pod(corev1.PodFailed)},
		"a pod finishes its requests":         {prepare: pod(corev1.PodRunning), stays: true},
		"requests wait for a pod":             {prepare: autoscaler(func(pa *v1alpha1.PodAutoscaler) { pa.Status.DesiredScale = new(int32(1)) }), stays: true},
		"the autoscaler has not been told":    {prepare: autoscaler(func(pa *v1alpha1.PodAutoscaler) { pa.Spec.Reachability = v1alpha1.Reachable }), stays: true},
		"the autoscaler has not yet answered": {prepare: autoscaler(func(pa *v1alpha1.PodAutoscaler) { pa.Status.ObservedGeneration = 0 }), stays: true},
		"a rollout holds its pods back": {
			prepare: func(c *rt.Cluster) { rt.Create(c, &v1.StagePodAutoscaler{ObjectMeta: rt.Meta("1")}) }, stays: true,
		},
	} {
		t.Run(rule, func(t *testing.T) {
			rt.Run(t, func(c *rt.Cluster) {
				populate(c)
				rt.Edit(c, "1", func(rev *v1.Revision) {
					rev.Spec.TimeoutSeconds = new(int64(timeout.Seconds()))
					rev.Annotations[serving.RoutingStateModifiedAnnotation] = time.Now().Format(time.RFC3339)
				})
				pa := &v1alpha1.PodAutoscaler{ObjectMeta: rt.Meta("1"), Spec: v1alpha1.PodAutoscalerSpec{Reachability: v1alpha1.Unreachable}}
				pa.Status.ObservedGeneration, pa.Status.DesiredScale = 1, new(int32(0))
				rt.Create(c, pa)
				collectAtOnce(c)
				c.Wait(settleTime / 2)
				rt.Equal(c, "the revisions left before the last requests can have been heard of", left(c), "145")
				tt.prepare(c)
				c.Wait(timeout - time.Minute)
				rt.Equal(c, "whether it is there within its timeout", rt.Exists[*v1.Revision](c, "1"), tt.stays)
				c.Wait(time.Minute + settleTime)
				rt.Equal(c, "the revisions left after it", left(c), "45")
			}, New)
		})
	}
}

func TestWhatARollbackLeadsToStays(t *testing.T) {
	rt.Run(t, func(c *rt.Cluster) {
		populate(c)
		rt.Create(c, &v1.RolloutOrchestrator{ObjectMeta: rt.Meta("hello"), Spec: v1.RolloutOrchestratorSpec{Progress: v1.RolloutProgress{LastGood: "3", Fallback: "1"}}})
		collectAtOnce(c)
		c.Wait(time.Hour)
		rt.Equal(c, "before the probation", left(c), "1345")
		rt.Edit(c, "hello", func(ro *v1.RolloutOrchestrator) { ro.Spec.Progress.ProbationSince = metav1.Now() })
		c.Wait(2*v1.Probation - 2*time.Second)
		rt.Equal(c, "while its failure can be acted on", left(c), "1345")
		c.Wait(2 * time.Second)
		rt.Equal(c, "after that", left(c), "345")
	}, New)
}
