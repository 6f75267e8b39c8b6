// Package v1alpha1 is the serving.ebb.dev/v1alpha1 API: CapacityPool.
//
// +k8s:deepcopy-gen=package
// +groupName=serving.ebb.dev
// +groupGoName=Pool
package v1alpha1
