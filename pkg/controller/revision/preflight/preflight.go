// Package preflight finds what would keep a revision's pod from starting, without
// making one.
//
// It reads from the API server each time. A cache would hold every Secret of the
// cluster, and never fill where an API is off.
package preflight

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/revision/preflight/prerequisite"
)

// Check returns the first prerequisite that a pod of d lacks, or nil. d must have
// its whole template, and need not exist. leaving has the spec of each pod that
// would make room. An error means that the check could not be made.
func Check(ctx context.Context, kube kubernetes.Interface, d *appsv1.Deployment, leaving []*corev1.PodSpec) (*diagnosis.Finding, error) {
	template := &d.Spec.Template.Spec
	answer, err := dryRun(ctx, kube, d)
	if err != nil || answer.refusal != nil {
		return answer.refusal, err
	}
	references := prerequisite.References(template)
	if answer.admitted != nil {
		references = prerequisite.Kept(template, &answer.admitted.Spec)
	}
	finding, err := newReader(kube, d.Namespace).firstUnmet(ctx, references)
	if err != nil || finding != nil || !answer.overQuota {
		return finding, err
	}
	return checkQuotas(ctx, kube, d, leaving)
}

func checkQuotas(ctx context.Context, kube kubernetes.Interface, d *appsv1.Deployment, leaving []*corev1.PodSpec) (*diagnosis.Finding, error) {
	quotas, err := kube.CoreV1().ResourceQuotas(d.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing ResourceQuotas: %w", err)
	}
	ranges, err := kube.CoreV1().LimitRanges(d.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing LimitRanges: %w", err)
	}
	shortfall := prerequisite.ShortfallOf(&d.Spec.Template.Spec, leaving, quotas.Items, ranges.Items)
	if shortfall == nil {
		return nil, nil
	}
	return &diagnosis.Finding{Cause: v1.CauseQuotaTooSmall, Detail: shortfall.String()}, nil
}
