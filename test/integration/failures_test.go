//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/settings"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sample"
	"github.com/ebb-serving/ebb/test/internal/sim"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

// TestFailures plays each way in which an update on the only device can go wrong after its checks have passed.
func TestFailures(t *testing.T) {
	cluster := sim.Start(t, sim.Options{Config: map[string]map[string]string{
		"config-features":            {string(settings.SchedulerName): "Enabled", string(settings.NodeSelector): "Enabled"},
		"config-autoscaler":          {"stable-window": "6s", "scale-to-zero-grace-period": "1s"},
		"config-rolloutorchestrator": {"progressive-rollout-strategy": "resourceUtil", "pull-before-swap": "false"},
	}})
	plays := map[string]func(*failure){
		"a lost node":          (*failure).lostNode,
		"six on two":           (*failure).sixOnTwo,
		"a late node":          (*failure).lateNode,
		"a wake without room":  (*failure).wakeWithoutRoom,
		"a skipped revision":   (*failure).skipped,
		"a crash on probation": (*failure).crashOnProbation,
		"no such scheduler":    (*failure).noSuchScheduler,
		"a scheduling gate":    (*failure).schedulingGate,
		"a name that is taken": (*failure).nameTaken,
	}
	for _, report := range kubeletReports {
		plays[string(report.cause)] = func(f *failure) { f.reported(report) }
	}
	tests := map[string]func(*testing.T){}
	for name, play := range plays {
		tests[name] = func(t *testing.T) {
			f := &failure{T: t, cluster: cluster, ns: cluster.NewNamespace(t)}
			f.setDevices("node-a", 1)
			play(f)
		}
	}
	kube.Together(t, tests)
}

// A failure has a namespace, and a kind of device of its own.
type failure struct {
	*testing.T
	cluster *sim.Cluster
	ns      *kube.Namespace
}

func (f *failure) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *failure) kubectl(stdin string, args ...string) {
	f.Helper()
	_, err := f.cluster.Kubectl(f.Context(), stdin, append(args, "-n", f.ns.Name)...)
	f.must(err)
}

func (f *failure) device() corev1.ResourceName {
	return corev1.ResourceName("example.com/" + f.ns.Name)
}

func (f *failure) setDevices(node string, n int) {
	f.Helper()
	_, err := f.cluster.Kube.CoreV1().Nodes().Patch(f.Context(), node, types.MergePatchType,
		fmt.Appendf(nil, `{"status": {"allocatable": {%q: "%d"}}}`, f.device(), n), metav1.PatchOptions{}, "status")
	f.must(err)
}

func (f *failure) takeDevice(s *servingv1.Service) {
	s.Spec.Template.Spec.Containers[0].Resources.Limits = corev1.ResourceList{f.device(): resource.MustParse("1")}
	kube.Scaling("max-scale", "1")(s)
}

func newVersion(s *servingv1.Service) { kube.Env(sample.MessageEnv, fmt.Sprint(s.Generation+1))(s) }

// serve starts the Service "app" under load. No request may have failed when the result is called.
func (f *failure) serve() (end func()) {
	f.Helper()
	f.ns.Deploy("app", f.takeDevice, kube.Scaling("min-scale", "1"))
	return f.load("app")
}

func (f *failure) load(service string) (end func()) {
	run := f.cluster.Gateway.Start(f.Context(), traffic.Load{Host: f.ns.Host(service), Clients: 1, Sleep: 500 * time.Millisecond})
	return func() {
		f.Helper()
		f.must(run.Stop().Err())
	}
}

// says checks a condition of a Service, read as "Status Reason: message".
func (f *failure) says(service string, t apis.ConditionType, want string, words ...string) kube.Check {
	return func(ctx context.Context) error {
		s, err := f.cluster.Serving.ServingV1().Services(f.ns.Name).Get(ctx, service, metav1.GetOptions{})
		if err != nil {
			return err
		}
		got := "absent"
		if c := s.Status.GetCondition(t); c != nil {
			got = fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message)
		}
		matches := strings.HasPrefix(got, want)
		for _, word := range words {
			matches = matches && strings.Contains(got, word)
		}
		if !matches {
			return fmt.Errorf("%s of %s is %q", t, service, got)
		}
		return nil
	}
}

// tells waits until the Service "app" gives a cause in the catalogue's words. Only a fault may stall it.
func (f *failure) tells(cause servingv1.Cause, words ...string) {
	f.Helper()
	summary, remedy, _ := strings.Cut(diagnosis.Finding{Cause: cause}.Message(), ". ")
	ready, stalled := "Unknown", "absent"
	if diagnosis.ClassOf(cause) == servingv1.ClassFault || cause == servingv1.CauseNameTaken {
		ready, stalled = "False", "True"
	}
	kube.Eventually(f, "the cause "+string(cause), func(ctx context.Context) error {
		return errors.Join(f.says("app", apis.ConditionReady, ready, append(words, summary, remedy)...)(ctx), f.says("app", servingv1.ConditionStalled, stalled)(ctx))
	})
}

// endsOn waits until a revision of "app" answers, and the other has no pod left that runs.
func (f *failure) endsOn(revision, other string) {
	f.Helper()
	kube.Eventually(f, "an answer of "+revision, func(ctx context.Context) error {
		answer, err := f.cluster.Gateway.Call(ctx, f.ns.Host("app"), 0)
		if err == nil && answer.Revision != revision {
			err = fmt.Errorf("%s answers", answer.Revision)
		}
		return err
	})
	kube.Eventually(f, "the end of the pods of "+other, func(context.Context) error {
		for _, pod := range f.ns.Pods(other) {
			if pod.Status.Phase != corev1.PodFailed && len(pod.Finalizers) == 0 {
				return fmt.Errorf("%s is %s", pod.Name, pod.Status.Phase)
			}
		}
		return nil
	})
}

func (f *failure) retry() {
	f.ns.Update("app", func(s *servingv1.Service) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, serving.RetryRolloutAnnotation, "now")
	})
}

func (f *failure) lostNode() {
	f.setDevices("node-a", 2)
	f.ns.Deploy("app", f.takeDevice, kube.Scaling("min-scale", "1"))
	lost := f.ns.Pods("app-00001")[0].Name
	f.kubectl("", "patch", "pod", lost, "--type", "merge", "--patch", `{"metadata": {"finalizers": ["example.com/lost-node"]}}`)
	f.kubectl("", "delete", "pod", lost, "--wait=false", "--grace-period=5")
	end := f.load("app")
	f.ns.Update("app", newVersion)
	f.endsOn("app-00002", "app-00001")
	f.ns.WaitReady("app")
	end()
	f.kubectl("", "patch", "pod", lost, "--type", "merge", "--patch", `{"metadata": {"finalizers": null}}`)
}

func (f *failure) sixOnTwo() {
	f.setDevices("node-a", 6)
	services := []string{"a", "b", "c", "d", "e", "f"}
	for _, name := range services {
		f.ns.Deploy(name, f.takeDevice)
	}
	ends := []func(){f.load("a"), f.load("b")}
	for _, name := range services[2:] {
		f.ns.WaitForPods(name+"-00001", 0)
	}
	f.setDevices("node-a", 2)
	for _, name := range services {
		f.ns.Update(name, newVersion)
	}
	// The two that are busy keep whatever device they get, so the others need them to pause.
	for i, end := range ends {
		f.ns.WaitReady(services[i])
		end()
	}
	for _, name := range services {
		if s := f.ns.WaitReady(name); s.Status.Traffic[0].RevisionName != name+"-00002" {
			f.Errorf("%s has the traffic %+v", name, s.Status.Traffic)
		}
	}
}

func (f *failure) lateNode() {
	end := f.serve()
	f.ns.Update("app", func(s *servingv1.Service) {
		s.Spec.Template.Spec.NodeSelector = map[string]string{"example.com/kind": f.ns.Name}
	})
	f.tells(servingv1.CauseUnschedulable, "Rolled back to app-00001")
	// Only a pending pod makes a cluster grow.
	f.tells(servingv1.CauseUnschedulable, "A trial pod waits for room")
	f.ns.WaitForPods("app-00001", 1)
	f.setDevices("node-a", 2)
	f.kubectl("", "label", "node", "node-a", "example.com/kind="+f.ns.Name)
	f.endsOn("app-00002", "app-00001")
	f.ns.WaitReady("app")
	end()
}

func (f *failure) wakeWithoutRoom() {
	f.ns.Deploy("app", f.takeDevice)
	f.ns.WaitForPods("app-00001", 0)
	f.ns.Deploy("holder", f.takeDevice, kube.Scaling("min-scale", "1"))
	end := f.load("app")
	kube.Eventually(f, "the wait to be told", f.says("app", servingv1.ServiceConditionPodsAvailable, "Unknown Unschedulable", "Insufficient "+string(f.device()), "holder-00001"))
	f.must(errors.Join(f.says("app", apis.ConditionReady, "True")(f.Context()), f.says("app", servingv1.ConditionStalled, "absent")(f.Context())))

	_, err := f.cluster.Serving.ServingV1().Services(f.ns.Name).Create(f.Context(), f.ns.NewService("first", f.takeDevice), metav1.CreateOptions{})
	f.must(err)
	kube.Eventually(f, "a first revision to be told as in Knative", f.says("first", apis.ConditionReady, "False RevisionFailed", "Insufficient"))
	f.must(f.says("first", servingv1.ConditionStalled, "absent")(f.Context()))

	f.setDevices("node-a", 3)
	kube.Eventually(f, "the wait to end", f.says("app", servingv1.ServiceConditionPodsAvailable, "absent"))
	f.ns.WaitReady("first")
	end()
}

func (f *failure) skipped() {
	end := f.serve()
	f.ns.Update("app", func(s *servingv1.Service) { s.Spec.Template.Spec.ServiceAccountName = "absent" })
	f.tells(servingv1.CauseServiceAccountMissing)
	f.ns.Update("app", newVersion, func(s *servingv1.Service) { s.Spec.Template.Spec.ServiceAccountName = "" })
	f.endsOn("app-00003", "app-00001")
	kube.Eventually(f, "the revision to say that it was skipped", func(ctx context.Context) error {
		rev, err := f.cluster.Serving.ServingV1().Revisions(f.ns.Name).Get(ctx, "app-00002", metav1.GetOptions{})
		if err == nil && rev.Conditions().GetTopLevelCondition().Reason != servingv1.ReasonSkipped {
			err = fmt.Errorf("it has %+v", rev.Status.Conditions)
		}
		return err
	})
	end()
}

func (f *failure) crashOnProbation() {
	end := f.serve()
	f.ns.Update("app", newVersion)
	f.endsOn("app-00002", "app-00001")
	f.ns.WaitReady("app")
	f.must(f.report(f.Context(), &f.ns.Pods("app-00002")[0], kubeletReport{status: exitedWith("Error")}))
	f.tells(servingv1.CauseCrashed, lastWords)
	f.endsOn("app-00001", "app-00002")
	end()
}

func (f *failure) noSuchScheduler() {
	end := f.serve()
	f.ns.Update("app", func(s *servingv1.Service) { s.Spec.Template.Spec.SchedulerName = "absent" })
	f.tells(servingv1.CauseSchedulerMissing, "Rolled back", `"absent"`)
	f.endsOn("app-00001", "app-00002")
	end()
}

func (f *failure) nameTaken() {
	end := f.serve()
	f.kubectl("", "create", "deployment", "app-00002-deployment", "--image", f.cluster.SampleImage, "--replicas", "0")
	f.ns.Update("app", newVersion)
	f.tells(servingv1.CauseNameTaken, "app-00002-deployment")
	f.endsOn("app-00001", "app-00002")
	f.kubectl("", "delete", "deployment", "app-00002-deployment")
	f.endsOn("app-00002", "app-00001")
	end()
}
