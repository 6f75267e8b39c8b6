package diagnosis

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/autoscaling/v1alpha1"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/protocol/names"
)

// These tests list the ways in which Kubernetes 1.34 keeps a pod from being made,
// scheduled, started or kept, by the reasons that its source gives them.

const nothing v1.Cause = ""

func expectCause(t *testing.T, name string, d Diagnosis, cause v1.Cause, words string) {
	t.Helper()
	if d.Cause != cause || d.Found() && !strings.Contains(d.Message(), words) {
		t.Errorf("%s: got %q (%s), want %q with %q", name, d.Cause, d.Detail, cause, words)
	}
}

func TestAPodThatIsNotMade(t *testing.T) {
	const forbidden = `pods "p-1" is forbidden: `
	for words, want := range map[string]v1.Cause{
		forbidden + "exceeded quota: gpus, requested: pods=1, used: pods=1, limited: pods=1":  v1.CauseQuotaExceeded,
		forbidden + `error looking up service account ns/app: serviceaccount "app" not found`: v1.CauseServiceAccountMissing,
		forbidden + "failed quota: cpu: must specify limits.cpu for: app":                     v1.CauseAdmissionRefused,
		forbidden + "status unknown for quota: cpu, resources: limits.cpu":                    v1.CauseAdmissionRefused,
		"insufficient quota to match these scopes: [{PriorityClass In [high]}]":               v1.CauseAdmissionRefused,
		forbidden + "maximum cpu usage per Container is 1, but limit is 2":                    v1.CauseAdmissionRefused,
		forbidden + `violates PodSecurity "restricted:latest": runAsNonRoot != true`:          v1.CauseAdmissionRefused,
		forbidden + "no PriorityClass with name high was found":                               v1.CauseAdmissionRefused,
		forbidden + `pod rejected: RuntimeClass "kata" not found`:                             v1.CauseAdmissionRefused,
		`admission webhook "w" denied the request: your team has exceeded quota: ask Finance`: v1.CauseAdmissionRefused,
		`Internal error occurred: failed calling webhook "w": connection refused`:             v1.CauseAdmissionRefused,
		`Pod "p-1" is invalid: spec.containers[0].name: Required value`:                       v1.CauseAdmissionRefused,
	} {
		o := observe(0)
		o.PodsRefused = words
		expectCause(t, words, firstLook(o), want, words[len(words)-9:])
		if o.WantsCheck() != (want != v1.CauseQuotaExceeded) {
			t.Errorf("%s: WantsCheck is %v", words, o.WantsCheck())
		}
		o.Pods = []*corev1.Pod{onNode("a", 0)}
		expectCause(t, "once it has its pods, "+words, firstLook(o), nothing, "")
	}
}

func TestOfAdmission(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	status := func(code int32, message string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Message: message}}
	}
	for _, tt := range []struct {
		err  error
		want v1.Cause
	}{
		{apierrors.NewForbidden(pods, "p", errors.New("exceeded quota: q")), v1.CauseQuotaExceeded},
		{apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "p", nil), v1.CauseAdmissionRefused},
		{status(409, `admission webhook "w" denied the request: no`), v1.CauseAdmissionRefused},
		{status(413, `ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no`), v1.CauseAdmissionRefused},
		{apierrors.NewInternalError(errors.New(`failed calling webhook "w": dial tcp: refused`)), v1.CauseAdmissionRefused},
		{apierrors.NewInternalError(errors.New("etcd is down")), nothing},
		{apierrors.NewTooManyRequests("later", 1), nothing},
		{apierrors.NewConflict(pods, "p", errors.New("modified")), nothing},
		{nil, nothing},
	} {
		if got := OfAdmission(tt.err); (got == nil) != (tt.want == nothing) || got != nil && got.Cause != tt.want {
			t.Errorf("%v: got %v, want %q", tt.err, got, tt.want)
		}
	}
}

func TestAChildThatIsRefusedOrQueued(t *testing.T) {
	failed := func(reason, message string) *apis.Condition {
		return &apis.Condition{Status: corev1.ConditionFalse, Reason: reason, Message: message}
	}
	for name, tt := range map[string]struct {
		child, grant *apis.Condition
		want         v1.Cause
	}{
		"a full quota":   {child: failed(v1.ReasonFailedCreate, `services "s" is forbidden: exceeded quota: q`), want: v1.CauseQuotaExceeded},
		"a taken name":   {child: failed(v1.ReasonNotOwned, "taken"), want: v1.CauseNameTaken},
		"asleep":         {child: failed("NoTraffic", "")},
		"a full pool":    {grant: failed(v1alpha1.ReasonPoolFull, ""), want: v1.CausePoolQueue},
		"a share's end":  {grant: failed(v1alpha1.ReasonPoolLimit, ""), want: v1.CausePoolQueue},
		"room is coming": {grant: failed(v1alpha1.ReasonPoolDraining, ""), want: v1.CausePoolDraining},
		"too large":      {grant: failed(v1alpha1.ReasonPodTooLarge, ""), want: v1.CausePodTooLarge},
		"granted":        {grant: &apis.Condition{Status: corev1.ConditionTrue}},
	} {
		o := observe(0)
		o.Wanted, o.ChildRefused, o.Queued = 0, OfChild(tt.child), OfGrant(tt.grant)
		expectCause(t, name, firstLook(o), tt.want, "")
	}
}

func TestAPodThatIsNotScheduled(t *testing.T) {
	claims := func(s *corev1.PodSpec) { s.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }
	volume := func(s *corev1.PodSpec) {
		s.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	}
	for name, tt := range map[string]struct {
		spec       func(*corev1.PodSpec)
		pod        change
		event      string
		want       v1.Cause
		words      string
		wantsCheck bool
	}{
		"no node fits":           {pod: unscheduled(0, "Unschedulable", "Insufficient cpu"), want: v1.CauseUnschedulable, words: "Insufficient cpu"},
		"a plugin fails":         {pod: unscheduled(0, "SchedulerError", "binding volumes: timed out"), want: v1.CauseUnschedulable, words: "binding volumes"},
		"a gate":                 {pod: unscheduled(0, "SchedulingGated", "blocked"), want: v1.CauseSchedulingGated},
		"a volume claim":         {spec: volume, pod: unscheduled(0, "Unschedulable", "unbound"), want: v1.CauseUnschedulable, wantsCheck: true},
		"a busy scheduler":       {},
		"an unknown scheduler":   {spec: func(s *corev1.PodSpec) { s.SchedulerName = "typo" }, want: v1.CauseSchedulerMissing, words: `"typo"`},
		"a claim is not made":    {spec: claims, wantsCheck: true},
		"a claim exceeds quota":  {spec: claims, event: `resourceclaims.resource.k8s.io "c" is forbidden: exceeded quota: q`, want: v1.CauseQuotaExceeded, wantsCheck: true},
		"a claim has no pattern": {spec: claims, event: `resource claim template "t": not found`, want: v1.CauseAdmissionRefused, words: `"t"`, wantsCheck: true},
	} {
		o := observe(10, newPod("a", 0))
		if tt.spec != nil {
			tt.spec(o.Spec)
		}
		if tt.pod != nil {
			tt.pod(o.Pods[0])
		}
		if tt.event != "" {
			o.Events = []corev1.Event{warning(1, ClaimRefused, tt.event)}
		}
		expectCause(t, name, firstLook(o), tt.want, tt.words)
		if o.WantsCheck() != tt.wantsCheck {
			t.Errorf("%s: WantsCheck is %v", name, o.WantsCheck())
		}
	}
}

func TestAPodThatItsNodeRejects(t *testing.T) {
	for cause, reasons := range map[v1.Cause][]string{
		v1.CauseNodeRefused: {
			"OutOfcpu", "OutOfmemory", "OutOfephemeral-storage", "OutOfpods", "OutOfnvidia.com/gpu", "NodeAffinity", "NodeName", "NodePorts", "TaintToleration",
			"UnexpectedAdmissionError", "InvalidNodeInfo", "UnknownReason", "UnexpectedPredicateFailureType", "TopologyAffinityError", "NodeShutdown",
			"VolumeAttachmentLimitExceeded", "Evicted", "AReasonOfALaterRelease",
		},
		v1.CausePodUnsupported: {
			"AppArmor", "SysctlForbidden", "PodOSNotSupported", "PodOSSelectorNodeLabelDoesNotMatch", "InitContainerRestartPolicyForbidden",
			"SupplementalGroupsPolicyNotSupported", "PodLevelResourcesNotSupported", "PodFeatureUnsupported", "SMTAlignmentError",
		},
	} {
		for _, reason := range reasons {
			rejected := newPod("a", 0, ended(0, reason, "Pod was rejected: the words"))
			expectCause(t, reason, firstLook(observe(0, rejected)), cause, "the words")
		}
	}
}

func TestAPodThatGetsNoSandbox(t *testing.T) {
	mount, pulling := warning(1, "FailedMount", "the words"), warning(2, "Pulling", "")
	pulling.Type = corev1.EventTypeNormal
	for name, tt := range map[string]struct {
		events []corev1.Event
		want   v1.Cause
	}{
		"a mount":                 {[]corev1.Event{mount}, v1.CauseVolumeUnavailable},
		"an attachment":           {[]corev1.Event{warning(1, "FailedAttachVolume", "the words")}, v1.CauseVolumeUnavailable},
		"a block device":          {[]corev1.Event{warning(1, "FailedMapVolume", "the words")}, v1.CauseVolumeUnavailable},
		"a file system":           {[]corev1.Event{warning(1, "FailedMountOnFilesystemMismatch", "the words")}, v1.CauseVolumeUnavailable},
		"another node's volume":   {[]corev1.Event{warning(0, "FailedAttachVolume", "Multi-Attach error for the words"), mount}, v1.CauseVolumeInUse},
		"a device's driver":       {[]corev1.Event{warning(1, "FailedPrepareDynamicResources", "the words")}, v1.CauseDevicesUnprepared},
		"the network plugin":      {[]corev1.Event{warning(1, "FailedCreatePodSandBox", "(combined from similar events): the words")}, v1.CauseSandboxFailed},
		"the node's network":      {[]corev1.Event{warning(1, "NetworkNotReady", "the words")}, v1.CauseSandboxFailed},
		"the cgroup":              {[]corev1.Event{warning(1, "FailedCreatePodContainer", "the words")}, v1.CauseSandboxFailed},
		"the sandbox's status":    {[]corev1.Event{warning(1, "FailedPodSandBoxStatus", "the words")}, v1.CauseSandboxFailed},
		"the runtime":             {[]corev1.Event{warning(1, "FailedSync", "the words")}, v1.CauseSandboxFailed},
		"the node's disk":         {[]corev1.Event{warning(1, "Failed", "error making pod data directories: the words")}, v1.CauseSandboxFailed},
		"a warning hides nothing": {[]corev1.Event{mount, warning(2, "DNSConfigForming", ""), warning(3, "FailedToRetrieveImagePullSecret", "")}, v1.CauseVolumeUnavailable},
		"a warning alone":         {[]corev1.Event{warning(2, "MissingClusterDNS", "")}, nothing},
		"it has moved on":         {[]corev1.Event{pulling, mount}, nothing},
	} {
		o := observe(4, newPod("a", 0, bound(0)))
		if o.Suspect() != nil || !o.NextSuspect().Equal(at(5)) {
			t.Fatalf("a young pod's Events are read at %v", o.NextSuspect())
		}
		o.Now, o.Events = at(5), tt.events
		d := firstLook(o)
		expectCause(t, name, d, tt.want, "the words")
		if strings.Contains(d.Detail, "combined") {
			t.Errorf("%s: %s", name, d.Detail)
		}
	}
}

func TestAContainerThatDoesNotStart(t *testing.T) {
	for cause, reasons := range map[v1.Cause][]string{
		v1.CauseImageMissing: {
			"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed",
		},
		v1.CauseContainerNotCreated: {
			"CreateContainerConfigError", "CreateContainerError", "RunContainerError", "PreCreateHookError", "PreStartHookError", "PostStartHookError",
		},
		nothing: {"ContainerCreating", "PodInitializing"},
	} {
		for _, reason := range reasons {
			o := observe(1, onNode("a", 0, waiting(reason, "the words")))
			expectCause(t, reason, firstLook(o), cause, `container "app": the words`)
			if o.WantsCheck() != (reason == "CreateContainerConfigError") {
				t.Errorf("%s: WantsCheck is %v", reason, o.WantsCheck())
			}
		}
	}
	pod := onNode("a", 0, waiting("CreateContainerError", "ImageVolumeMountFailed: no such path"))
	expectCause(t, "an image volume", firstLook(observe(1, pod)), v1.CauseVolumeUnavailable, "no such path")
}

func TestAContainerThatEnds(t *testing.T) {
	for reason, cause := range map[string]v1.Cause{
		"Error": v1.CauseCrashed, "Completed": v1.CauseCrashed, "OOMKilled": v1.CauseOutOfMemory,
		"StartError": v1.CauseContainerNotCreated, "ContainerCannotRun": v1.CauseContainerNotCreated,
		"Unknown": nothing, "ContainerStatusUnknown": nothing,
	} {
		expectCause(t, reason, firstLook(observe(3, onNode("a", 0, exited(1, 2, reason, "last words\n")))), cause, `"app" exited with code 1: last words.`)
	}

	for _, probe := range []string{"liveness", "startup"} {
		o := observe(3, onNode("a", 0, exited(1, 2, "Error", "bye")))
		o.Spec.Containers[0].LivenessProbe = &corev1.Probe{}
		o.Events = []corev1.Event{{Reason: "Killing", Message: "Container app failed " + probe + " probe, will be restarted"}}
		expectCause(t, probe, firstLook(o), v1.CauseCrashed, "failed its "+probe+" probe")
		if o.Suspect() == nil {
			t.Errorf("%s: its Events are not asked for", probe)
		}
	}
}

func TestWhichContainerIsBlamed(t *testing.T) {
	exit := func(name string, code int32) corev1.ContainerStatus {
		return corev1.ContainerStatus{Name: name, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
			ExitCode: code, Message: "the words of " + name, StartedAt: stamp(1), FinishedAt: stamp(2),
		}}}
	}
	for name, tt := range map[string]struct {
		init, serving []corev1.ContainerStatus
		blamed        string
	}{
		"an init container fails":           {init: []corev1.ContainerStatus{exit("setup", 1)}, blamed: "setup"},
		"an init container succeeds":        {init: []corev1.ContainerStatus{exit("setup", 0)}},
		"one that should run on ends":       {init: []corev1.ContainerStatus{exit("proxy", 0)}, blamed: "proxy"},
		"the application ends with success": {serving: []corev1.ContainerStatus{exit("app", 0)}, blamed: "app"},
		"the sidecar follows it":            {serving: []corev1.ContainerStatus{exit(names.SidecarContainer, 1), exit("app", 1)}, blamed: "app"},
		"the sidecar alone":                 {serving: []corev1.ContainerStatus{exit(names.SidecarContainer, 1)}, blamed: names.SidecarContainer},
	} {
		o := observe(3, onNode("a", 0))
		o.Spec.InitContainers = []corev1.Container{{Name: "setup"}, {Name: "proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		o.Pods[0].Status.InitContainerStatuses, o.Pods[0].Status.ContainerStatuses = tt.init, tt.serving
		d := firstLook(o)
		if d.Found() != (tt.blamed != "") || d.Found() && (!strings.HasSuffix(d.Detail, "the words of "+tt.blamed) || d.Exit == (tt.blamed == names.SidecarContainer)) {
			t.Errorf("%s: %+v", name, d)
		}
	}
}

func TestAPodThatIsNotKept(t *testing.T) {
	for name, tt := range map[string]struct {
		loss        func(second int) change
		once, twice v1.Cause
	}{
		"node pressure":     {func(s int) change { return ended(s, "Evicted", "low on memory") }, v1.CauseEvicted, v1.CauseEvicted},
		"a critical pod":    {func(s int) change { return ended(s, "Preempting", "for a critical pod") }, v1.CausePreempted, v1.CausePreempted},
		"a node shuts down": {func(s int) change { return ended(s, "Terminated", "imminent node shutdown") }, v1.CauseNodeRefused, v1.CauseNodeRefused},
		"the scheduler":     {func(s int) change { return deleted(s, "PreemptionByScheduler") }, v1.CausePreempted, v1.CausePreempted},
		"a drain":           {func(s int) change { return deleted(s, "EvictionByEvictionAPI") }, nothing, v1.CauseEvicted},
		"a node's taint":    {func(s int) change { return deleted(s, "DeletionByTaintManager") }, nothing, v1.CauseEvicted},
		"a device's taint":  {func(s int) change { return deleted(s, "DeletionByDeviceTaintManager") }, nothing, v1.CauseEvicted},
		"a deleted node":    {func(s int) change { return deleted(s, "DeletionByPodGC") }, nothing, v1.CauseEvicted},
		"a plain delete":    {func(s int) change { return deleted(s, "") }, nothing, v1.CauseEvicted},
	} {
		first, second := onNode("a", 0, running(1)), onNode("b", 5, running(6))
		_, h, _ := Diagnose(observe(1, first), History{})
		d, h, _ := Diagnose(observe(5, changed(first, tt.loss(5)), newPod("b", 5)), h)
		expectCause(t, name+", once", d, tt.once, "")
		d, _, _ = Diagnose(observe(10, changed(second, tt.loss(10)), newPod("c", 10)), h)
		expectCause(t, name+", twice", d, tt.twice, "")
		if d.ConfirmedAt.After(at(10)) {
			t.Errorf("%s: the second is acted on only at %v", name, d.ConfirmedAt)
		}
	}
}
