apiVersion: serving.ebb.dev/v1alpha1
kind: CapacityPool
metadata:
  name: gpus
spec:
  resource: nvidia.com/gpu
