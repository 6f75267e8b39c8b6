package explain

import (
	"path"
	"time"
)

// PoolPath returns where to ask about a CapacityPool. The question must give the
// pool's UID in UIDParam, and so shows that the asker may read it.
func PoolPath(name string) string { return path.Join("/v1/pools", name) }

// MaxPoolAnswer bounds the bytes of a Pool.
const MaxPoolAnswer = 16 << 20

// A Pool is who holds a CapacityPool's devices, and who waits. Its counts are of
// devices unless they say otherwise. It may gain fields, and keeps those that it has.
type Pool struct {
	Name string `json:"name"`
	// Autoscaler is the pod that owns Bucket.
	Autoscaler string `json:"autoscaler"`
	Bucket     string `json:"bucket"`
	// Time is the autoscaler's, which the other times are to be compared with.
	Time time.Time `json:"time"`
	// Devices is the resource or the device class.
	Devices string `json:"devices"`

	// Capacity is what the members may hold. Busy of what they have Held has requests.
	Capacity int32 `json:"capacity"`
	Held     int32 `json:"held"`
	Busy     int32 `json:"busy"`
	// Others is what other workloads hold on the pool's nodes.
	Others int32 `json:"others"`

	// Namespaces are those with a share or a member, and Members the revisions that
	// have or want a pod. Both are sorted by name. Asleep counts the other revisions.
	Namespaces []Namespace `json:"namespaces"`
	Members    []Member    `json:"members"`
	Asleep     int         `json:"asleep"`
}

// Namespace is one namespace's part of a Pool.
type Namespace struct {
	Name      string `json:"name"`
	Guarantee int32  `json:"guarantee"`
	// Limit is the lower of its share's limit and what its quotas leave, if it has either.
	Limit  *int32 `json:"limit,omitempty"`
	Weight int32  `json:"weight"`
	Held   int32  `json:"held"`
}

// A Member is a revision in a pool.
type Member struct {
	Pool      string `json:"pool"`
	Namespace string `json:"namespace"`
	// Service is the Configuration's name for a revision without a Service.
	Service  string `json:"service"`
	Revision string `json:"revision"`
	Priority int32  `json:"priority"`
	// DevicesPerPod is the size of its pods, of which it has Wanted and been Granted so many.
	DevicesPerPod int32 `json:"devicesPerPod"`
	Wanted        int32 `json:"wanted"`
	Granted       int32 `json:"granted"`
	// Queued of the requests InFlight wait in an activator.
	InFlight int `json:"inFlight"`
	Queued   int `json:"queued"`
	// LastRequest is zero if this autoscaler has seen none.
	LastRequest time.Time `json:"lastRequest,omitzero"`
	Pods        []Pod     `json:"pods,omitempty"`

	// Wait is set while it is granted less than it wants.
	Wait *Wait `json:"wait,omitempty"`
	// Displaced is the last time that this autoscaler took a pod from it.
	Displaced *Displacement `json:"displaced,omitempty"`
}

// A Pod is one of a Member's.
type Pod struct {
	Name string `json:"name"`
	// Node is empty while the pod is pending.
	Node    string    `json:"node,omitempty"`
	State   PodState  `json:"state"`
	Created time.Time `json:"created"`
}

// PodState is what a pod does with its devices.
type PodState string

// The states of a Pod.
const (
	PodPending  PodState = "Pending"
	PodStarting PodState = "Starting"
	PodBusy     PodState = "Busy"
	PodIdle     PodState = "Idle"
	PodLeaving  PodState = "Leaving"
)

// A Wait is a Member's place in its pool's queue.
type Wait struct {
	Since time.Time `json:"since"`
	// Reason is that of the PodAutoscaler's condition CapacityGranted, and Because says it in words.
	Reason  Reason `json:"reason"`
	Because string `json:"because"`
	// Behind hold the devices, the most first. There are at most MaxBehind.
	Behind []Party `json:"behind,omitempty"`
}

// MaxBehind bounds Wait.Behind.
const MaxBehind = 10

// A Displacement is the loss of a pod to someone else.
type Displacement struct {
	Time time.Time `json:"time"`
	// Reason names the rule, and Because says it in words.
	Reason  Reason `json:"reason"`
	Because string `json:"because"`
	By      Party  `json:"by"`
}

// A Party is someone else in the pool. In an Answer, which a tenant may read, one of
// another namespace has neither Namespace nor Service, and all those are one Party.
type Party struct {
	Namespace string `json:"namespace,omitempty"`
	Service   string `json:"service,omitempty"`
	// OtherWorkload marks pods that are not the pool's members.
	OtherWorkload bool  `json:"otherWorkload,omitzero"`
	Devices       int32 `json:"devices,omitzero"`
}
