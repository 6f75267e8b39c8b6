# What kwok does in place of a kubelet. Nothing is delayed. Pods of the system namespace stand for
# real processes, so the test writes their status and kwok leaves them alone. Nor does it start a pod
# that has sim.PlayedAnnotation.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: start-pod
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.namespace, operator: NotIn, values: [knative-serving]}
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Pending]}
      - {key: '.metadata.annotations["example.com/played-by-test"]', operator: DoesNotExist}
  next:
    statusTemplate: |
      {{ $now := Now | Quote }}
      {{ $ip := PodIPWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace | Quote }}
      phase: Running
      startTime: {{ $now }}
      podIP: {{ $ip }}
      podIPs: [{ip: {{ $ip }}}]
      conditions:
        - {type: Initialized, status: "True", lastTransitionTime: {{ $now }}}
        - {type: ContainersReady, status: "True", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "True", lastTransitionTime: {{ $now }}}
      containerStatuses:
      {{ range .spec.containers }}
        - {name: {{ Quote .name }}, image: {{ Quote .image }}, ready: true, restartCount: 0, state: {running: {startedAt: {{ $now }}}}}
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: remove-pod
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.namespace, operator: NotIn, values: [knative-serving]}
      - {key: .metadata.deletionTimestamp, operator: Exists}
  next:
    delete: true
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: start-node
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions:
      - {key: .status.phase, operator: NotIn, values: [Running]}
  next:
    statusTemplate: |
      phase: Running
      conditions:
        - {type: Ready, status: "True", reason: Simulated, lastTransitionTime: {{ Now | Quote }}}
