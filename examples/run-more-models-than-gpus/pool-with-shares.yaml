apiVersion: serving.ebb.dev/v1alpha1
kind: CapacityPool
metadata:
  name: gpus
spec:
  resource: nvidia.com/gpu
  minResidency: 10s
  maxWait: 1m
  shares:
    - {namespace: default, guarantee: 1}
    - {namespace: research, limit: 1}
