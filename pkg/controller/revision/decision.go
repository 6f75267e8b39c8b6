package revision

import (
	"encoding/json"
	"math"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/revision/upgrade"
	"github.com/ebb-serving/ebb/pkg/controller/revision/workload"
	"github.com/ebb-serving/ebb/pkg/protocol/upgraderecord"
)

// never, as minReadySeconds, keeps Kubernetes from counting a new pod as
// available. Old pods then leave only as maxUnavailable is raised. Left to
// itself, it would make the next pod while the last still holds its capacity.
const never = math.MaxInt32 - 1

type previousTemplate struct {
	Hash     string                 `json:"hash"`
	Template corev1.PodTemplateSpec `json:"template"`
}

func previousOf(d *appsv1.Deployment) (was previousTemplate, found bool) {
	err := json.Unmarshal([]byte(d.Annotations[workload.PreviousAnnotation]), &was)
	return was, err == nil
}

// hasUpgradeState reports whether d has anything of a sidecar upgrade left on it.
func hasUpgradeState(d *appsv1.Deployment) bool {
	return d.Annotations[upgraderecord.Annotation] != "" || d.Spec.MinReadySeconds == never || d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
}

// applyDecision changes d, which s describes, as the decision says.
func applyDecision(d, want *appsv1.Deployment, s upgrade.Snapshot, decision upgrade.Decision) {
	switch decision.Rewrite {
	case upgrade.ToWanted:
		if !s.Record.Mixed() { // A template that no pod has served with is no way back.
			annotate(d, workload.PreviousAnnotation, previousTemplate{d.Labels[serving.DeploymentHashLabel], d.Spec.Template})
		}
		workload.UpdateDeployment(d, want)
		workload.UpdateTemplate(d, want)
	case upgrade.ToPrevious:
		// Without the record, the failure that follows ends the upgrade.
		if was, found := previousOf(d); found {
			d.Labels[serving.DeploymentHashLabel], d.Spec.Template = was.Hash, was.Template
		}
	case upgrade.Keep:
		if !s.Outdated && !decision.Record.Active() && d.Labels[serving.DeploymentHashLabel] != want.Labels[serving.DeploymentHashLabel] {
			workload.UpdateDeployment(d, want)
		}
	}
	setStrategy(d, want, s, decision)

	if !decision.Record.MayGoBack() {
		delete(d.Annotations, workload.PreviousAnnotation)
	}
	if decision.Record.Phase == "" {
		delete(d.Annotations, upgraderecord.Annotation)
	} else {
		annotate(d, upgraderecord.Annotation, decision.Record)
	}
}

func setStrategy(d, want *appsv1.Deployment, s upgrade.Snapshot, decision upgrade.Decision) {
	spec := &d.Spec
	switch {
	case decision.Record.Mixed():
		spec.MinReadySeconds, spec.ProgressDeadlineSeconds = never, new(int32(never+1))
		spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxUnavailable: new(intstr.FromInt32(decision.Retired)), MaxSurge: new(intstr.FromInt32(decision.Surge)),
		}}
	case decision.Rewrite == upgrade.ToWanted && s.Scale > 0:
		// None of its pods serves, and a rolling update would wait for their capacity.
		spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	case spec.MinReadySeconds == never, spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType && s.Stale == diagnosis.PodCounts{}:
		spec.MinReadySeconds, spec.ProgressDeadlineSeconds, spec.Strategy = 0, want.Spec.ProgressDeadlineSeconds, want.Spec.Strategy
	}
}

func annotate[T previousTemplate | upgraderecord.Record](d *appsv1.Deployment, key string, value T) {
	text, _ := json.Marshal(value) // Neither type can fail.
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, key, string(text))
}
