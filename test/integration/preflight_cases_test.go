//go:build integration

package integration

import (
	"cmp"
	"time"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
)

// A prerequisiteCase is an update of a Service that has one pod. In its manifests, NS
// stands for the namespace, and HOOK for the clientConfig of the test's webhook.
type prerequisiteCase struct {
	name string
	// from and to are laid over the pod spec of the sample application, whose container is "app".
	from, to string
	// given exists before the update, and mend is applied once the cause has been named.
	given, mend []string
	// late is how long the cause lasts at least.
	late time.Duration
	// overrule ends the wait with the annotation that turns the check off.
	overrule bool
	// setStatus is a resource of given, and a patch for its status.
	setStatus [2]string
	// cause is empty for an update that must not be held back.
	cause servingv1.Cause
	words string
}

func app(fields string) string { return "containers: [{name: app, " + fields + "}]" }

func mounting(source string) string {
	return app("volumeMounts: [{name: v, mountPath: /v, readOnly: true}]") + ", volumes: [{name: v, " + source + "}]"
}

func manifestOf(apiVersion, kind, name, rest string) string {
	return "{apiVersion: " + apiVersion + ", kind: " + kind + ", metadata: {name: " + name + "}, " + rest + "}"
}

const secretValue = "hunter2"

func secretDB(key string) string {
	return manifestOf("v1", "Secret", "db", "stringData: {"+key+": "+secretValue+"}")
}

func configMapConf(data string) string { return manifestOf("v1", "ConfigMap", "conf", data) }

func quotaOf(hard string) string {
	return manifestOf("v1", "ResourceQuota", "team", "spec: {hard: {"+hard+"}}")
}

func limitRangeOf(item string) string {
	return manifestOf("v1", "LimitRange", "range", "spec: {limits: [{type: Container, "+item+"}]}")
}

func volumeClaimOf(class string) string {
	return manifestOf("v1", "PersistentVolumeClaim", "models",
		"spec: {storageClassName: '"+class+"', accessModes: [ReadOnlyMany], resources: {requests: {storage: 1Gi}}}")
}

func storageClassOf(mode string) string {
	return manifestOf("storage.k8s.io/v1", "StorageClass", "NS", "provisioner: example.com/disks, volumeBindingMode: "+mode)
}

func csiDriverOf(name, mode string) string {
	return manifestOf("storage.k8s.io/v1", "CSIDriver", name, "spec: {attachRequired: false, volumeLifecycleModes: ["+mode+"]}")
}

// ofNewPods matches the pods of the second revision.
const ofNewPods = `namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}},
  objectSelector: {matchLabels: {serving.knative.dev/configurationGeneration: "2"}}`

const createPods = `[{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`

// webhookOf has the test's webhook act on new pods; see admitPod for the acts.
func webhookOf(act string) string {
	return manifestOf("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "NS", "webhooks: [{name: pods.example.com, "+
		"admissionReviewVersions: [v1], sideEffects: None, rules: "+createPods+", "+ofNewPods+", clientConfig: {HOOK/"+cmp.Or(act, "allow")+"}}]")
}

func policyOf(expression string) []string {
	return []string{
		manifestOf("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "NS",
			"spec: {matchConstraints: {resourceRules: "+createPods+", "+ofNewPods+"}, validations: [{expression: \""+expression+"\", message: ask the platform team}]}"),
		manifestOf("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "NS", "spec: {policyName: NS, validationActions: [Deny]}"),
	}
}

func podSecurityOf(level string) string {
	return "{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {pod-security.kubernetes.io/enforce: " + level + "}}}"
}

const (
	envOfSecret    = "env: [{name: DB_URL, valueFrom: {secretKeyRef: {name: db, key: url}}}]"
	envOfConfigMap = "env: [{name: MODE, valueFrom: {configMapKeyRef: {name: conf, key: mode}}}]"
	modelsClaim    = "persistentVolumeClaim: {claimName: models, readOnly: true}"
	oneDeviceOfNS  = "{devices: {requests: [{name: gpu, exactly: {deviceClassName: NS}}]}}"
)

func gpus(n string) string { return app("resources: {limits: {example.com/gpu: " + n + "}}") }

var prerequisiteCases = []prerequisiteCase{
	{
		name: "service account 40 s late", to: "serviceAccountName: reader", late: 40 * time.Second,
		mend:  []string{manifestOf("v1", "ServiceAccount", "reader", "")},
		cause: servingv1.CauseServiceAccountMissing, words: `"reader"`,
	},
	{
		name: "Secret in env", to: app(envOfSecret), mend: []string{secretDB("url")},
		cause: servingv1.CauseSecretMissing, words: `Secret "db", which env DB_URL of container "app" needs, does not exist`,
	},
	{
		name: "key of a Secret", to: app(envOfSecret), given: []string{secretDB("uri")}, mend: []string{secretDB("url")},
		cause: servingv1.CauseSecretMissing, words: `Secret "db" has no key "url", which env DB_URL of container "app" needs`,
	},
	{
		name: "Secret in a volume", to: mounting("secret: {secretName: db}"), mend: []string{secretDB("url")},
		cause: servingv1.CauseSecretMissing, words: `Secret "db", which volume "v" needs, does not exist`,
	},
	{
		name: "Secret under a full quota", to: app(envOfSecret), given: []string{quotaOf("pods: 1")}, mend: []string{secretDB("url")},
		cause: servingv1.CauseSecretMissing, words: `Secret "db"`,
	},
	{
		name: "ConfigMap of an init container", to: "initContainers: [{name: fetch, image: IMAGE, envFrom: [{configMapRef: {name: conf}}]}]",
		mend:  []string{configMapConf("data: {}")},
		cause: servingv1.CauseConfigMapMissing, words: `ConfigMap "conf", which envFrom of container "fetch" needs, does not exist`,
	},
	{
		name: "key in a projected volume", to: mounting("projected: {sources: [{configMap: {name: conf, items: [{key: mode, path: m}]}}]}"),
		given: []string{configMapConf("data: {}")}, mend: []string{configMapConf("binaryData: {mode: eA==}")},
		cause: servingv1.CauseConfigMapMissing, words: `ConfigMap "conf" has no key "mode", which volume "v" needs`,
	},
	{
		name: "binary key in env", to: app(envOfConfigMap),
		given: []string{configMapConf("binaryData: {mode: eA==}")}, mend: []string{configMapConf("data: {mode: x}")},
		cause: servingv1.CauseConfigMapMissing, words: `under binaryData`,
	},
	{
		name: "check turned off", to: app(envOfSecret), overrule: true,
		cause: servingv1.CauseSecretMissing, words: `Secret "db"`,
	},

	{
		name: "volume claim", to: mounting(modelsClaim),
		cause: servingv1.CauseVolumeClaimMissing, words: `PersistentVolumeClaim "models", which volume "v" needs, does not exist`,
	},
	{
		name: "unbound claim", to: mounting(modelsClaim), given: []string{storageClassOf("Immediate"), volumeClaimOf("NS")},
		cause: servingv1.CauseVolumeClaimMissing, words: "is not bound to a volume",
	},
	{
		name: "claim of no class", to: mounting(modelsClaim), given: []string{volumeClaimOf("fats")},
		cause: servingv1.CauseVolumeClaimMissing, words: `its StorageClass "fats" does not exist`,
	},
	{
		name: "lost claim", to: mounting(modelsClaim), given: []string{volumeClaimOf("")}, setStatus: [2]string{"pvc/models", `{"phase": "Lost"}`},
		cause: servingv1.CauseVolumeClaimMissing, words: "has lost its volume",
	},
	{
		name:  "class of an ephemeral volume",
		to:    mounting("ephemeral: {volumeClaimTemplate: {spec: {storageClassName: fats, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}"),
		cause: servingv1.CauseVolumeClaimMissing, words: `StorageClass "fats", which volume "v" needs, does not exist`,
	},
	{
		name: "CSI driver", to: mounting("csi: {driver: NS}"), mend: []string{csiDriverOf("NS", "Ephemeral")},
		cause: servingv1.CauseVolumeUnavailable, words: `CSIDriver "NS", which volume "v" needs, does not exist`,
	},
	{
		name: "ResourceClaim", to: "resourceClaims: [{name: gpu, resourceClaimName: shared}], " + app("resources: {claims: [{name: gpu}]}"),
		cause: servingv1.CauseResourceClaimMissing, words: `ResourceClaim "shared", which entry "gpu" of resourceClaims needs, does not exist`,
	},
	{
		name: "DeviceClass", to: "resourceClaims: [{name: gpu, resourceClaimTemplateName: one}], " + app("resources: {claims: [{name: gpu}]}"),
		given: []string{manifestOf("resource.k8s.io/v1", "ResourceClaimTemplate", "one", "spec: {spec: "+oneDeviceOfNS+"}")},
		cause: servingv1.CauseResourceClaimMissing, words: `DeviceClass "NS", which ResourceClaimTemplate "one" needs, does not exist`,
	},

	{
		name: "limits dropped under a quota", from: app("resources: {limits: {memory: 1Gi}}"),
		given: []string{quotaOf("limits.memory: 1Gi")}, mend: []string{quotaOf("pods: 1")},
		cause: servingv1.CauseAdmissionRefused, words: "must specify limits.memory for: app",
	},
	{
		name: "LimitRange", to: app("resources: {limits: {memory: 2Gi}}"),
		given: []string{limitRangeOf("max: {memory: 1Gi}")}, mend: []string{limitRangeOf("max: {memory: 2Gi}")},
		cause: servingv1.CauseAdmissionRefused, words: "maximum memory usage per Container is 1Gi",
	},
	{
		name: "Pod Security", given: []string{podSecurityOf("restricted")}, mend: []string{podSecurityOf("baseline")},
		cause: servingv1.CauseAdmissionRefused, words: `violates PodSecurity "restricted:latest"`,
	},
	{
		name: "RuntimeClass", to: "runtimeClassName: NS", mend: []string{manifestOf("node.k8s.io/v1", "RuntimeClass", "NS", "handler: runc")},
		cause: servingv1.CauseAdmissionRefused, words: `RuntimeClass "NS" not found`,
	},
	{
		name: "PriorityClass", to: "priorityClassName: NS", mend: []string{manifestOf("scheduling.k8s.io/v1", "PriorityClass", "NS", "value: 1")},
		cause: servingv1.CauseAdmissionRefused, words: "no PriorityClass with name NS",
	},
	{
		name: "policy", given: policyOf("'team' in object.metadata.labels"), mend: policyOf("true"),
		cause: servingv1.CauseAdmissionRefused, words: "ask the platform team",
	},
	{
		name: "webhook that denies", given: []string{webhookOf("deny")}, mend: []string{webhookOf("")},
		cause: servingv1.CauseAdmissionRefused, words: `admission webhook "pods.example.com" denied the request: the image is not signed`,
	},
	{
		name: "webhook that is down", given: []string{webhookOf("fail")}, mend: []string{webhookOf("")},
		cause: servingv1.CauseAdmissionRefused, words: `failed calling webhook "pods.example.com"`,
	},
	{
		name: "quota too small", from: gpus("1"), to: gpus("2"),
		given: []string{quotaOf("requests.example.com/gpu: 1")}, mend: []string{quotaOf("requests.example.com/gpu: 2")},
		cause: servingv1.CauseQuotaTooSmall, words: `a new pod needs 2 of requests.example.com/gpu, and ResourceQuota "team" allows 1`,
	},
	{
		name: "quota too small for a default", from: app("resources: {limits: {memory: 1Gi}}"),
		given: []string{limitRangeOf("default: {memory: 2Gi}"), quotaOf("limits.memory: 2Gi")}, mend: []string{quotaOf("limits.memory: 3Gi")},
		cause: servingv1.CauseQuotaTooSmall, words: "of limits.memory",
	},

	{name: "full quota", from: gpus("1"), to: gpus("1"), given: []string{quotaOf("pods: 1, requests.example.com/gpu: 1")}},
	{name: "optional", to: mounting("secret: {secretName: db, optional: true, items: [{key: url, path: u}]}")},
	{name: "pull secret", to: "imagePullSecrets: [{name: registry}]"},
	{
		name: "Secret that a driver syncs", given: []string{csiDriverOf("secrets-store.csi.k8s.io", "Ephemeral")},
		to: app(envOfSecret+", volumeMounts: [{name: v, mountPath: /v, readOnly: true}]") + ", volumes: [{name: v, csi: {driver: secrets-store.csi.k8s.io}}]",
	},
	{name: "webhook that replaces the reference", to: app(envOfSecret), given: []string{webhookOf("rewrite")}},
	{name: "webhook that looks the owner up", given: []string{webhookOf("owner")}},
	{name: "policy that demands a ReplicaSet", given: policyOf("object.metadata.ownerReferences[0].kind == 'ReplicaSet' && 'pod-template-hash' in object.metadata.labels")},
}
