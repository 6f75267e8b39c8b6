//go:build e2e

package insight

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	servingv1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/cli"
	"github.com/ebb-serving/ebb/test/internal/kube"
	"github.com/ebb-serving/ebb/test/internal/live"
	"github.com/ebb-serving/ebb/test/internal/traffic"
)

// administrator waits until a command with every right prints those words.
func (u user) administrator(args string, words ...string) {
	u.Helper()
	kube.Eventually(u, "ebb "+args, func(ctx context.Context) error {
		_, stdout, stderr := ebb(ctx, u.cluster, strings.Fields(args)...)
		return lacking(stdout+stderr, words)
	})
}

// keepsSecret fails if "ebb why" has any of those words, in text or in JSON.
func (u user) keepsSecret(words ...string) {
	u.Helper()
	for _, args := range []string{"why app", "why app -o json"} {
		_, stdout, _ := u.run(u.Context(), args)
		for _, word := range words {
			if strings.Contains(stdout, word) {
				u.Errorf("ebb %s tells of %s:\n%s", args, word, stdout)
			}
		}
	}
}

func TestWhySuggestsAPoolThatEndsTheWait(t *testing.T) {
	t.Parallel()
	live.NeedLocal(t, "its node gets a made-up device")
	const gpu = "example.com/suggested-gpu"
	u := newUser(t, "view")
	u.cluster.AddGPU(t, gpu)
	u.ns.Deploy("app", kube.Devices(gpu, 1), kube.Scaling("window", "6s"))
	u.ns.Deploy("idler", kube.Devices(gpu, 1), kube.Scaling("window", "1h"))

	run := u.load(1)
	u.why("WaitingForCapacity", "held by 1 idle pod in this namespace", "kind: CapacityPool")
	u.administrator("why app -n "+u.ns.Name, "held by 1 idle pod.")
	var answer struct{ PoolAdvice struct{ Manifest string } }
	_, stdout, _ := u.run(t.Context(), "why app -o json")
	must(0, json.Unmarshal([]byte(stdout), &answer))
	must(u.cluster.Kubectl(t.Context(), answer.PoolAdvice.Manifest, "apply", "--filename", "-"))
	kube.Cleanup(t, func(ctx context.Context) error {
		_, err := u.cluster.Kubectl(ctx, answer.PoolAdvice.Manifest, "delete", "--filename", "-")
		return err
	})
	u.ns.WaitForPods("app-00001", 1)
	if err := run.Stop().Err(); err != nil {
		t.Error(err)
	}
}

func TestATenantSeesItsPlaceAndAnAdministratorTheWholePool(t *testing.T) {
	t.Parallel()
	live.NeedLocal(t, "its node gets a made-up device")
	const gpu, rival = "example.com/shown-gpu", "confidential"
	u := newUser(t, "view")
	other := u.cluster.NewNamespace(t)
	u.cluster.AddGPU(t, gpu)
	u.cluster.SetPool(t, "shown", "resource: "+gpu+", minResidency: 0s, maxWait: 1h")
	u.ns.Deploy("app", kube.Devices(gpu, 1))
	other.Deploy(rival, kube.Devices(gpu, 1))
	u.administrator("pool shown", "Ready shown has 1 "+gpu+": 1 idle, 0 free.", rival+"-00001", "1 revision at zero")

	busy := u.cluster.Gateway.Start(t.Context(), traffic.Load{Host: other.Host(rival), Clients: 4, Sleep: time.Second})
	u.administrator("pool", "Ready shown has 1 "+gpu+": 1 busy, 0 free.")
	waiting := u.load(1)
	u.why("WaitingForCapacity", `for CapacityPool "shown" to give it 1 pod`, "in use by another namespace", "It was displaced")
	u.keepsSecret(rival, other.Name)
	u.expect(cli.Unable, "pool", "forbidden", "ebb why SERVICE")
	u.administrator("pool shown", "WAITING", "app-00001", fmt.Sprintf("in use by %s/%s", other.Name, rival))
	u.administrator("pool shown -o json", `"service": "`+rival+`"`, `"state": "Busy"`, `"queued": 1`)
	u.administrator("pool unknown", `there is no CapacityPool "unknown"`)
	u.administrator("doctor", "ok: pools: shown has 1")
	for _, run := range []*traffic.Run{busy, waiting} {
		if err := run.Stop().Err(); err != nil {
			t.Error(err)
		}
	}
}

// takeTurns has two new Services displace each other in a pool until stop is called.
func (u user) takeTurns() (stop func()) {
	const gpu = "example.com/metered-gpu"
	u.cluster.AddGPU(u, gpu)
	u.cluster.SetPool(u, "metered", "resource: "+gpu+", minResidency: 1s, maxWait: 1s")
	var runs []*traffic.Run
	for _, name := range []string{"first", "second"} {
		u.ns.Deploy(name, kube.Devices(gpu, 1))
		runs = append(runs, u.cluster.Gateway.Start(u.Context(), traffic.Load{Host: u.ns.Host(name), Clients: 1, Sleep: 500 * time.Millisecond}))
	}
	return func() {
		for _, run := range runs {
			if err := run.Stop().Err(); err != nil {
				u.Error(err)
			}
		}
	}
}

func TestATenantIsNotToldWhoseIdlePodHoldsItsClaim(t *testing.T) {
	t.Parallel()
	driver := live.Get(t).StartDriver(t)
	driver.Offer(t, 1)
	u := newUser(t, "view")
	other := u.cluster.NewNamespace(t)
	for _, ns := range []*kube.Namespace{u.ns, other} {
		ns.Apply(`---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: one},
 spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: ` + driver.Name + `}}]}}}}`)
	}
	claim := func(s *servingv1.Service) {
		s.Spec.Template.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("one")}}
		s.Spec.Template.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "gpu"}}
	}
	u.ns.Deploy("app", claim, kube.Scaling("window", "6s"))
	other.Deploy("confidential", claim, kube.Scaling("window", "1h"))

	ctx, hangUp := context.WithCancel(t.Context())
	run := u.cluster.Gateway.Start(ctx, traffic.Load{Host: u.ns.Host("app"), Clients: 1})
	u.why("WaitingForCapacity", "You may not see whether idle pods of other namespaces hold it", "spec: {deviceClass: "+driver.Name+"}")
	u.keepsSecret("confidential", other.Name)
	u.administrator("why app -n "+u.ns.Name, "held by 1 idle pod.")
	hangUp()
	run.Stop()
}
