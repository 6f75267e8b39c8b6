apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: chat
spec:
  template:
    metadata:
      annotations:
        rollout.knative.dev/progressive-rollout-strategy: resourceUtil
    spec:
      containerConcurrency: 2
      containers:
        - image: registry.example.com/team/chat:1
          args: [--model, /models/model.gguf, --host, 0.0.0.0, --port, $(PORT), --parallel, "2"]
          readinessProbe:
            httpGet: {path: /health}
          resources:
            limits: {nvidia.com/gpu: 1}
