package rollout

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling"
	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/configuration"
	"github.com/ebb-serving/ebb/pkg/controller/revision"
	"github.com/ebb-serving/ebb/pkg/controller/route"
	"github.com/ebb-serving/ebb/pkg/controller/routingstate"
	"github.com/ebb-serving/ebb/pkg/controller/service"
	rt "github.com/ebb-serving/ebb/pkg/kube/kubetest"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/pkg/settings"
)

const first, second = "app-00001", "app-00002"

// run starts with a Service of one pod, and all of the controller's reconcilers that a rollout involves.
func run(t *testing.T, rules map[string]func(*rt.Cluster)) {
	for rule, test := range rules {
		t.Run(rule, func(t *testing.T) {
			rt.Run(t, func(c *rt.Cluster) {
				s := &v1.Service{ObjectMeta: rt.Meta("app")}
				s.Spec.Template.Annotations, s.Spec.Template.Spec = map[string]string{autoscaling.MinScaleAnnotation: "1"}, rt.Spec("1")
				s.Spec.Traffic = []v1.TrafficTarget{{Percent: new(int64(100))}}
				rt.Create(c, s)
				start(c, first)
				rt.Edit(c, "app", rt.Serving)
				rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "True")
				writes := c.Writes()
				for _, kind := range []string{"services", "routes", "revisions"} {
					rt.Equal(c, "the status writes of new "+kind, strings.Count(strings.Join(writes, ","), "update "+kind+"/status"), 1)
				}
				test(c)
			}, New, service.New, configuration.New, revision.New, route.New, routingstate.New)
		})
	}
}

func update(c *rt.Cluster, annotations ...string) {
	rt.Edit(c, "app", func(s *v1.Service) {
		s.Spec.Template.Spec = rt.Spec("2")
		for i := 0; i < len(annotations); i += 2 {
			s.Spec.Template.Annotations[annotations[i]] = annotations[i+1]
		}
	})
}

func setPod(c *rt.Cluster, name string, condition corev1.PodCondition) {
	condition.LastTransitionTime = metav1.Now()
	pod := &corev1.Pod{ObjectMeta: rt.Meta(name), Status: corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}}
	pod.Labels = rt.Get[*appsv1.Deployment](c, name+"-deployment").Spec.Template.Labels
	if condition.Type == corev1.PodReady {
		pod.Spec.NodeName = "node"
	}
	if rt.Exists[*corev1.Pod](c, name) {
		rt.Delete[*corev1.Pod](c, name)
	}
	rt.Create(c, pod)
}

// start stands in for the autoscaler and the kubelet, which give a revision one ready pod.
func start(c *rt.Cluster, name string) {
	setPod(c, name, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	rt.Edit(c, name+"-deployment", func(d *appsv1.Deployment) { d.Spec.Replicas, d.Status.ReadyReplicas = new(int32(1)), 1 })
	rt.Edit(c, name, func(pa *v1alpha1.PodAutoscaler) { pa.Conditions().MarkTrue(v1alpha1.ConditionScaleTargetInitialized) })
}

// obey stands in for the autoscaler, which takes in each bound until there is no new one.
func obey(c *rt.Cluster) {
	for _, name := range []string{first, second, first, second, first, second} {
		if stage, found := rt.Find[*v1.StagePodAutoscaler](c, name); found {
			rt.Edit(c, name, func(pa *v1alpha1.PodAutoscaler) { pa.Status.ServiceName = name })
			rt.Edit(c, name+"-deployment", func(d *appsv1.Deployment) { d.Spec.Replicas = stage.Spec.StageMinScale })
			rt.Edit(c, name, func(s *v1.StagePodAutoscaler) {
				s.Status.ObservedGeneration = stage.Generation
				s.Conditions().MarkTrue(v1.StageConditionReady)
			})
		}
	}
}

// expect checks each revision's bound on its pods, and the main host's splits. A floating one has a star.
func expect(c *rt.Cluster, bounds, splits string) {
	c.Helper()
	var words []string
	for _, name := range []string{first, second} {
		word := "-"
		if stage, found := rt.Find[*v1.StagePodAutoscaler](c, name); found {
			word = fmt.Sprint(*stage.Spec.StageMaxScale)
		}
		words = append(words, word)
	}
	rt.Equal(c, "the bounds", strings.Join(words, " "), bounds)
	words = nil
	for _, split := range rt.Get[*netv1alpha1.Ingress](c, "app").Spec.Rules[0].HTTP.Paths[0].Splits {
		star := map[string]string{"true": "*", "false": ""}[split.AppendHeaders[names.FloatingHeader]]
		words = append(words, fmt.Sprint(split.ServiceName[len("app-0000"):], ":", split.Percent, star))
	}
	rt.Equal(c, "the splits", strings.Join(words, " "), splits)
}

func replicas(c *rt.Cluster, name string) int32 {
	return *rt.Get[*appsv1.Deployment](c, name+"-deployment").Spec.Replicas
}

func TestRollout(t *testing.T) {
	const strategy = serving.RolloutAnnotationPrefix + "progressive-rollout-strategy"
	run(t, map[string]func(*rt.Cluster){
		"each step of a swap waits for the one before, across restarts": func(c *rt.Cluster) {
			update(c, strategy, "resourceUtil", serving.PullBeforeSwapAnnotation, "false")
			rt.Equal(c, "the new Deployment's scale", replicas(c, second), 0)
			expect(c, "1 0", "1:100*")
			obey(c)
			expect(c, "1 0", "2:100*")
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown RolloutInProgress", "the ingress to move the traffic")
			rt.Equal(c, "the old revision's state", rt.Get[*v1.Revision](c, first).RoutingState(), v1.RoutingStateActive)

			rt.Edit(c, "app", rt.Serving)
			c.Restart()
			obey(c)
			expect(c, "0 0", "2:100*")
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown RolloutInProgress", "1 pod to drain")
			rt.Delete[*corev1.Pod](c, first)
			expect(c, "0 1", "2:100*")

			obey(c)
			start(c, second)
			obey(c)
			expect(c, "- -", "2:100*")
			rt.Expect[*v1.RolloutOrchestrator](c, "app", apis.ConditionReady, "True RolloutComplete", second)
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "True")
			rt.Equal(c, "the old revision's reachability", rt.Get[*v1alpha1.PodAutoscaler](c, first).Spec.Reachability, v1alpha1.Unreachable)
		},
		"a lack of room is a wait, and writes nothing while it lasts": func(c *rt.Cluster) {
			update(c)
			obey(c)
			setPod(c, second, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "Insufficient gpu"})
			c.Wait(time.Hour)
			expect(c, "1 1", "1:100*")
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown WaitingForCapacity", "Insufficient gpu", "more than 2m0s")
			c.Writes()
			c.Wait(time.Hour)
			rt.Equal(c, "the writes of an hour", c.Writes(), nil)
		},
		"another ingress gets the new revision only once kube-proxy has it": func(c *rt.Cluster) {
			rt.Edit(c, "app", func(s *v1.Service) {
				s.Annotations = map[string]string{"networking.knative.dev/ingress.class": "other"}
			})
			update(c, strategy, "resourceUtil", serving.PullBeforeSwapAnnotation, "false")
			obey(c)
			expect(c, "1 0", "1:100*")
			c.Wait(time.Second)
			expect(c, "1 0", "2:100*")
		},
		"a pull that fails beside the good pod is waited for until the deadline": func(c *rt.Cluster) {
			update(c)
			obey(c)
			setPod(c, second, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue})
			c.Wait(time.Minute)
			rt.Edit(c, second, func(p *corev1.Pod) {
				p.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{
					Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "reset by peer"},
				}}}
			})
			c.Wait(2 * time.Minute)
			expect(c, "1 1", "1:100*")
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown WaitingForPrerequisite", "reset by peer")
			c.Wait(7 * time.Minute)
			expect(c, "1 0", "1:100*")
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown WaitingForPrerequisite", "Rolling back", "reset by peer")
		},
		"another attempt says what it waits for, and not how the last one ended": func(c *rt.Cluster) {
			rollBack(c)
			rt.Expect[*v1.Service](c, "app", v1.ConditionStalled, "True")
			rt.Edit(c, "app", func(s *v1.Service) { s.Annotations = map[string]string{serving.RetryRolloutAnnotation: "now"} })
			obey(c)
			setPod(c, second, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: "Insufficient gpu"})
			c.Wait(time.Minute)
			rt.Expect[*v1.Service](c, "app", apis.ConditionReady, "Unknown WaitingForCapacity", "Insufficient gpu")
			rt.Expect[*v1.Service](c, "app", v1.ConditionStalled, "absent")
		},
		"a revision that an unstaged update has superseded is no longer checked for a swap": func(c *rt.Cluster) {
			update(c, strategy, "resourceUtil", serving.PullBeforeSwapAnnotation, "false")
			rt.Edit(c, second, func(pa *v1alpha1.PodAutoscaler) { pa.Conditions().MarkTrue(v1alpha1.ConditionScaleTargetInitialized) })
			rt.Expect[*v1.Revision](c, second, v1.RevisionConditionPrerequisitesMet, "True")
			update(c, autoscaling.ClassAnnotation, string(autoscaling.HPA))
			expect(c, "- 0", "1:100*")
			rt.Expect[*v1.Revision](c, second, v1.RevisionConditionPrerequisitesMet, "absent")
		},
		"a pinned share stays as it is, and does not float": func(c *rt.Cluster) {
			rt.Edit(c, "app", func(s *v1.Service) {
				s.Spec.Traffic = []v1.TrafficTarget{{RevisionName: first, Percent: new(int64(30))}, {Percent: new(int64(70))}}
			})
			update(c)
			expect(c, "2 0", "1:30 1:70*") // One pod is the pinned share's.
			obey(c)
			start(c, second)
			rt.Edit(c, "app", rt.Serving)
			obey(c)
			expect(c, "- -", "1:30 2:70*")
			rt.Equal(c, "the pinned revision's scale", replicas(c, first), 1)
		},
		"turning staging off lets go of a rollout": func(c *rt.Cluster) {
			update(c)
			c.Configure(settings.RolloutMap, "progressive-rollout-enabled", "false")
			expect(c, "- -", "1:100*")
			rt.Equal(c, "the mark", rt.Get[*v1alpha1.PodAutoscaler](c, second).Annotations[serving.StagedAnnotation], "")
		},
		"another class is not staged": func(c *rt.Cluster) {
			update(c, autoscaling.ClassAnnotation, string(autoscaling.HPA))
			expect(c, "- -", "1:100*")
			rt.Equal(c, "the new Deployment's scale", replicas(c, second), 1)
		},
		"a revision gets no Deployment before its stage is on record": func(c *rt.Cluster) {
			c.Refuse("update rolloutorchestrators", errors.New("not now"))
			update(c)
			rt.Equal(c, "that it has one", rt.Exists[*appsv1.Deployment](c, second+"-deployment"), false)
			c.Refuse("update rolloutorchestrators", nil)
			c.Wait(time.Minute)
			rt.Equal(c, "its scale", replicas(c, second), 0)
		},
	})
}
