//go:build integration

package integration

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/settings"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/sample"
	"github.com/ebb-serving/ebb/test/internal/sim"
)

// TestPrerequisites has each update keep the one good pod and name what it lacks, and go on once that is there.
func TestPrerequisites(t *testing.T) {
	cluster := startPrerequisiteCluster(t)
	hook := startPodWebhook(t, cluster)
	var cases errgroup.Group // They mostly wait, so more run at once than there are cores.
	cases.SetLimit(8)
	for _, c := range prerequisiteCases {
		cases.Go(func() error {
			t.Run(c.name, func(t *testing.T) { newPrerequisiteTrial(t, cluster, hook).play(c) })
			return nil
		})
	}
	_ = cases.Wait() // None returns an error.
}

func (tr *prerequisiteTrial) play(c prerequisiteCase) {
	tr.prepare(c)
	good := tr.ns.Pods("app-00001")[0]
	tr.ns.Update("app", tr.template(c.to, "2"))
	if c.cause != "" {
		kube.Eventually(tr, "the cause to be named", tr.names(c))
		kube.Consistently(tr, max(c.late, time.Second), "the good pod to stay", func(ctx context.Context) error {
			pod, err := tr.cluster.Kube.CoreV1().Pods(tr.ns.Name).Get(ctx, good.Name, metav1.GetOptions{})
			if err == nil && !kube.PodReady(pod) {
				err = errors.New("it is not ready")
			}
			return errors.Join(err, tr.names(c)(ctx))
		})
		if c.mend == nil && !c.overrule {
			return
		}
		tr.apply(c.mend)
	}
	if c.overrule {
		tr.kubectl("", "annotate", "revision/app-00002", serving.CheckPrerequisitesAnnotation+"=false")
	}
	if got := tr.ns.WaitReady("app").Status.LatestReadyRevisionName; got != "app-00002" {
		tr.Errorf("the Service is Ready with %s", got)
	}
	tr.ns.WaitForPods("app-00002", 1)
	tr.ns.WaitForPods("app-00001", 0)
}

// names checks that the Service's status has the cause in the catalogue's words, and no Secret's value.
func (tr *prerequisiteTrial) names(c prerequisiteCase) kube.Check {
	summary, _, _ := strings.Cut(diagnosis.Finding{Cause: c.cause}.Message(), ". ")
	return func(ctx context.Context) error {
		s, err := tr.cluster.Serving.ServingV1().Services(tr.ns.Name).Get(ctx, "app", metav1.GetOptions{})
		if err != nil {
			return err
		}
		says := s.Conditions().GetTopLevelCondition().Message
		if !strings.Contains(says, summary) || !strings.Contains(says, tr.fill.Replace(c.words)) || strings.Contains(says, secretValue) {
			return fmt.Errorf("the Service says %q", says)
		}
		return nil
	}
}

func startPrerequisiteCluster(t *testing.T) *sim.Cluster {
	features := map[string]string{}
	for _, f := range []settings.Feature{
		settings.InitContainers, settings.VolumeClaims, settings.CSIVolumes, settings.EphemeralVolumes,
		settings.ResourceClaims, settings.RuntimeClassName, settings.PriorityClassName,
	} {
		features[string(f)] = "Enabled"
	}
	cluster := sim.Start(t, sim.Options{Config: map[string]map[string]string{
		"config-features":            features,
		"config-deployment":          {"queue-sidecar-memory-limit": "100Mi"},
		"config-rolloutorchestrator": {"progressive-rollout-strategy": "resourceUtil"},
	}})
	if _, err := cluster.Kubectl(t.Context(), "", "patch", "node/node-a", "--subresource", "status", "--type", "merge",
		"--patch", `{"status": {"allocatable": {"example.com/gpu": "100"}}}`); err != nil {
		t.Fatal(err)
	}
	return cluster
}

// startPodWebhook returns the clientConfig of a webhook, but for the path of its URL.
func startPodWebhook(t *testing.T, cluster *sim.Cluster) string {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		if r.URL.Path == "/fail" || json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		review.Response = admitPod(r.Context(), cluster, r.URL.Path, &pod)
		review.Response.UID = review.Request.UID
		_ = json.NewEncoder(w).Encode(review) // The API server reports an answer that it did not get.
	}))
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf("caBundle: %s, url: %s", base64.StdEncoding.EncodeToString(ca), server.URL)
}

func admitPod(ctx context.Context, cluster *sim.Cluster, act string, pod *corev1.Pod) *admissionv1.AdmissionResponse {
	switch owner := metav1.GetControllerOf(pod); {
	case act == "/deny", pod.Name == probePod:
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusConflict, Message: "the image is not signed"}}
	case act == "/rewrite":
		return &admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(
			`[{"op": "replace", "path": "/spec/containers/0/env/0/valueFrom/secretKeyRef/name", "value": "made-for-real-pods"}]`)}
	case act == "/owner" && owner.Kind == "ReplicaSet":
		if _, err := cluster.Kube.AppsV1().ReplicaSets(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{}); err != nil {
			return &admissionv1.AdmissionResponse{Result: &metav1.Status{Message: err.Error()}}
		}
	}
	return &admissionv1.AdmissionResponse{Allowed: true}
}

// A prerequisiteTrial is one prerequisiteCase in its namespace.
type prerequisiteTrial struct {
	*testing.T
	cluster *sim.Cluster
	ns      *kube.Namespace
	fill    *strings.Replacer
}

func newPrerequisiteTrial(t *testing.T, cluster *sim.Cluster, hook string) *prerequisiteTrial {
	ns := cluster.NewNamespace(t)
	return &prerequisiteTrial{t, cluster, ns, strings.NewReplacer("NS", ns.Name, "HOOK", hook, "IMAGE", cluster.SampleImage)}
}

func (tr *prerequisiteTrial) template(spec, version string) kube.Edit {
	return func(s *servingv1.Service) {
		s.Spec.Template.Spec = servingv1.RevisionSpec{}
		pod := &s.Spec.Template.Spec.PodSpec
		pod.Containers = []corev1.Container{{Name: "app"}}
		if err := yaml.UnmarshalStrict([]byte("{"+tr.fill.Replace(spec)+"}"), pod); err != nil {
			tr.Fatal(err)
		}
		for _, edit := range []kube.Edit{kube.Image(tr.cluster.SampleImage), kube.Env(sample.MessageEnv, version), kube.Scaling("min-scale", "1")} {
			edit(s)
		}
	}
}

// apply returns once quotas are in force.
func (tr *prerequisiteTrial) apply(manifests []string) {
	tr.Helper()
	for _, manifest := range manifests {
		tr.kubectl("---\n"+tr.fill.Replace(manifest), "apply", "--server-side", "-f", "-")
	}
	kube.Eventually(tr, "the quotas to be in force", func(ctx context.Context) error {
		quotas, err := tr.cluster.Kube.CoreV1().ResourceQuotas(tr.ns.Name).List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(quotas.Items); i++ {
			if q := quotas.Items[i]; !equality.Semantic.DeepEqual(q.Spec.Hard, q.Status.Hard) {
				err = fmt.Errorf("one has the status %v", q.Status)
			}
		}
		return err
	})
}

func (tr *prerequisiteTrial) kubectl(stdin string, args ...string) {
	tr.Helper()
	if _, err := tr.cluster.Kubectl(tr.Context(), stdin, append(args, "-n", tr.ns.Name)...); err != nil {
		tr.Fatal(err)
	}
}

// prepare deploys the first revision, and then sets the case up around it.
func (tr *prerequisiteTrial) prepare(c prerequisiteCase) {
	tr.Helper()
	tr.ns.Deploy("app", tr.template(c.from, "1"))
	tr.ns.WaitForPods("app-00001", 1)
	tr.apply(c.given)
	if strings.Contains(strings.Join(c.given, ""), "admissionregistration") {
		tr.awaitAdmission()
	}
	if c.setStatus[0] != "" {
		tr.kubectl("", "patch", c.setStatus[0], "--subresource", "status", "--type", "merge", "--patch", `{"status": `+c.setStatus[1]+`}`)
	}
}

// probePod is refused by each of the cases' policies and webhooks.
const probePod = "probe"

func (tr *prerequisiteTrial) awaitAdmission() {
	tr.Helper()
	probe := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: probePod, Labels: map[string]string{serving.ConfigurationGenerationLabel: "2"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: tr.cluster.SampleImage}}},
	}
	kube.Eventually(tr, "the policy or webhook to be in force", func(ctx context.Context) error {
		_, err := tr.cluster.Kube.CoreV1().Pods(tr.ns.Name).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if diagnosis.OfAdmission(err) == nil {
			return errors.Join(errors.New("it has not refused the probe"), err)
		}
		return nil
	})
}
