package diagnosis

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
)

func TestAKubeletThatStillLacksASourceIsNoFault(t *testing.T) {
	for message, want := range map[string]v1.Cause{
		`secret "late" not found`:                               v1.CauseSecretMissing,
		"couldn't find key token in Secret a/late":              v1.CauseSecretMissing,
		`configmap "late" not found`:                            v1.CauseConfigMapMissing,
		"couldn't find key mode in ConfigMap a/late":            v1.CauseConfigMapMissing,
		"container has runAsNonRoot and image will run as root": v1.CauseContainerNotCreated,
	} {
		status := &corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: configError, Message: message}}}
		if got := signOfWaiting(status).Cause; got != want {
			t.Errorf("%s: got %s, want %s", message, got, want)
		}
	}
}
