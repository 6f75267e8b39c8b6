//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/sample"
)

func TestTheServiceNamesWhatKeepsItsPodFromStarting(t *testing.T) {
	t.Parallel()
	cluster := live.Get(t)
	repository, _, _ := strings.Cut(cluster.SampleImage, "@")
	for name, tt := range map[string]struct {
		edit          kube.Edit
		status, words string
		mend          string
	}{
		"a tag that does not exist":    {edit: kube.Image(repository + ":absent"), status: "False", words: "the registry has no such image"},
		"a digest that does not exist": {edit: kube.Image(repository + "@sha256:" + strings.Repeat("0", 64)), status: "Unknown", words: "not found"},
		"a secret that comes later": {
			edit: func(s *servingv1.Service) {
				s.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{
					{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "late"}}},
				}
			},
			status: "Unknown", words: `Secret "late"`,
			mend: "---\n{apiVersion: v1, kind: Secret, metadata: {name: late}, stringData: {" + sample.MessageEnv + ": hush}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := cluster.NewNamespace(t)
			services := cluster.Serving.ServingV1().Services(ns.Name)
			if _, err := services.Create(t.Context(), ns.NewService("hello", tt.edit), metav1.CreateOptions{}); err != nil {
				t.Fatal(err)
			}
			kube.Eventually(t, "the cause", func(ctx context.Context) error {
				s, err := services.Get(ctx, "hello", metav1.GetOptions{})
				if err != nil {
					return err
				}
				if ready := s.Status.GetCondition(apis.ConditionReady); ready == nil || string(ready.Status) != tt.status || !strings.Contains(ready.Message, tt.words) {
					return fmt.Errorf("the Service has %+v", ready)
				}
				return nil
			})
			if tt.mend == "" {
				return
			}
			ns.Apply(tt.mend)
			ns.WaitReady("hello")
			if answer, err := cluster.Gateway.Call(t.Context(), ns.Host("hello"), 0); err != nil || answer.Message != "hush" {
				t.Errorf("once mended it answers %+v, %v", answer, err)
			}
		})
	}
}
