//go:build integration

// Package sim is the integration tier's cluster: a real etcd, API server, controller manager and
// scheduler, nodes simulated by kwok, and Ebb's binaries as child processes with the shipped RBAC.
//
// Revisions' pods run no container. The test process answers for all of them, at their own
// addresses, and forwards connections to cluster IPs. There is no DNS.
package sim

import (
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ebb-serving/ebb/pkg/protocol/names"
	"github.com/ebb-serving/ebb/test/internal/audit"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

// sampleImage has a digest, so nobody asks a registry about it.
const sampleImage = "registry.invalid/app@sha256:0000000000000000000000000000000000000000000000000000000000000000"

// PlayedAnnotation keeps a pod from being started, so that a test can write its status.
const PlayedAnnotation = "example.com/played-by-test"

// logTail is how many lines of each log a failed test shows.
const logTail = 30

// Options shape a cluster. The zero value is one zone, one autoscaler and one activator.
type Options struct {
	// Zones get one node each. Autoscalers and activators take the zones in turn.
	Zones []string
	// Autoscalers is the StatefulSet's size.
	Autoscalers int
	Activators  int
	// Config holds keys to set, by ConfigMap, before any component starts.
	Config map[string]map[string]string
}

// Cluster belongs to one test. Its methods end that test when they fail, so call them from its goroutine.
type Cluster struct {
	*kube.Cluster

	Controller  *Component
	Autoscalers []*Component // by ordinal
	Activators  []*Component
	// Gateway reaches the activators through Service "gateway".
	Gateway *traffic.Client

	t           testing.TB
	dir         string
	zones       []string
	templates   map[string]corev1.PodTemplateSpec // of the shipped workloads, by name
	lastAddress netip.Addr
	sidecars    *sidecars
}

// inUse guards the sandbox's fixed addresses.
var inUse atomic.Bool

// Start returns a new cluster with Ebb ready on it. Only one can run at a time, so its test cannot be
// parallel. With "go test -artifacts", all logs and the audit log are kept.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	if os.Getenv(binEnv) == "" {
		t.Fatal("the package's TestMain must call sim.Main")
	}
	if !inUse.CompareAndSwap(false, true) {
		t.Fatal("another test's cluster is running; tests that call sim.Start cannot be parallel")
	}
	t.Cleanup(func() { inUse.Store(false) })

	c := &Cluster{t: t, dir: t.ArtifactDir(), zones: options.Zones, lastAddress: netip.MustParseAddr(apiAddress)}
	if len(c.zones) == 0 {
		c.zones = []string{"a"}
	}
	c.startControlPlane()
	c.SampleImage = sampleImage
	c.install(options)
	for _, zone := range c.zones {
		c.createNode(zone)
	}
	c.startControllers()
	c.forwardServices()
	c.sidecars = c.startSidecars()
	c.Gateway = traffic.NewClient(c.ServiceAddress(kube.SystemNamespace, names.GatewayService))
	t.Cleanup(c.Gateway.HTTP.CloseIdleConnections)

	c.Controller = c.newComponent(controller, 0)
	c.Controller.Start()
	for i := range max(options.Autoscalers, 1) {
		c.Autoscalers = append(c.Autoscalers, c.newComponent(autoscaler, i))
		c.Autoscalers[i].Launch()
	}
	for range max(options.Activators, 1) {
		c.AddActivator()
	}
	for _, ordinal := range c.Autoscalers {
		ordinal.WaitReady()
	}
	c.awaitAdmission()
	return c
}

// AddActivator starts one more activator, in the next zone. Edits apply to its pod, and so to the
// environment that the downward API gives it.
func (c *Cluster) AddActivator(edits ...func(*corev1.PodSpec)) *Component {
	c.t.Helper()
	added := c.newComponent(activator, len(c.Activators))
	for _, edit := range edits {
		edit(&added.template.Spec)
	}
	c.Activators = append(c.Activators, added)
	added.Start()
	return added
}

// MarkAudit returns the present end of the API server's audit log.
func (c *Cluster) MarkAudit() audit.Mark {
	c.t.Helper()
	return audit.MarkEnd(c.t, filepath.Join(c.dir, "audit.json"))
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
