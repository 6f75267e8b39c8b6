//go:build integration

package sim

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ebb-serving/ebb/test/internal/kube"
)

// StartPod lets a pod start that PlayedAnnotation has held back.
func (c *Cluster) StartPod(ctx context.Context, pod *corev1.Pod) error {
	_, err := c.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata": {"annotations": {%q: null}}}`, PlayedAnnotation), metav1.PatchOptions{})
	return err
}

// The rest of this file does for a Component what a kubelet does for a pod.

func (p *Component) createPod() {
	c := p.cluster
	c.t.Helper()
	template := p.template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName = p.Name, nodeName(p.Zone)
	pods := c.Kube.CoreV1().Pods(kube.SystemNamespace)
	_, err := pods.Create(c.t.Context(), pod, metav1.CreateOptions{})
	c.must(err)
	c.lastAddress = c.lastAddress.Next()
	p.patchStatus(fmt.Sprintf(`{"phase": "Running", "podIP": %[1]q, "podIPs": [{"ip": %[1]q}]}`, c.lastAddress))
}

func (p *Component) setReady(status corev1.ConditionStatus) {
	p.cluster.t.Helper()
	p.patchStatus(fmt.Sprintf(`{"conditions": [{"type": "Ready", "status": %q}]}`, status))
}

func (p *Component) patchStatus(status string) {
	c := p.cluster
	c.t.Helper()
	pod, err := c.Kube.CoreV1().Pods(kube.SystemNamespace).Patch(c.t.Context(), p.Name,
		types.StrategicMergePatchType, []byte(`{"status": `+status+`}`), metav1.PatchOptions{}, "status")
	c.must(err)
	p.pod = pod
}

// environment resolves the variables of a pod's first container.
func environment(pod *corev1.Pod) ([]string, error) {
	container := pod.Spec.Containers[0]
	fields := map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "metadata.uid": string(pod.UID),
		"spec.nodeName": pod.Spec.NodeName, "status.podIP": pod.Status.PodIP,
	}
	var env []string
	for _, variable := range container.Env {
		value, known := variable.Value, variable.ValueFrom == nil
		switch from := variable.ValueFrom; {
		case known:
		case from.FieldRef != nil:
			value, known = fields[from.FieldRef.FieldPath]
		case from.ResourceFieldRef != nil:
			value, known = resourceValue(container.Resources, from.ResourceFieldRef)
		}
		if !known {
			return nil, fmt.Errorf("%s of %s comes from a source that is not simulated: %v", variable.Name, pod.Name, variable.ValueFrom)
		}
		env = append(env, variable.Name+"="+value)
	}
	return env, nil
}

// machine is what a component sees in place of a limit that it lacks. The nodes' own sizes are
// no use for that: they are made up to hold any number of pods.
var machine = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("32"), corev1.ResourceMemory: resource.MustParse("128Gi")}

func resourceValue(resources corev1.ResourceRequirements, selector *corev1.ResourceFieldSelector) (string, bool) {
	list, name, _ := strings.Cut(selector.Resource, ".")
	quantity, ok := map[string]corev1.ResourceList{"limits": resources.Limits, "requests": resources.Requests}[list][corev1.ResourceName(name)]
	if !ok && list == "limits" {
		quantity, ok = machine[corev1.ResourceName(name)]
	}
	divisor := 1000.0
	if !selector.Divisor.IsZero() {
		divisor = float64(selector.Divisor.MilliValue())
	}
	return strconv.FormatFloat(math.Ceil(float64(quantity.MilliValue())/divisor), 'f', 0, 64), ok
}
