package cli

import (
	"os"
	"strings"
	"testing"
)

func TestSimulateSharesDevices(t *testing.T) {
	// Three models are called in turn, 40 s apart, and each start takes 2 s.
	const requests = "time_s,duration_s,namespace,model\n0,1,x,a\n40,1,x,b\n80,1,z,c\n"
	const head = "apiVersion: serving.ebb.dev/v1alpha1\nkind: CapacityPool\nmetadata: {name: gpus}\nspec: {resource: a.io/gpu, "
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"pool.yaml": hello + "---\n" + head + "capacity: 2}", "typo.yaml": head + "keepwarm: 1h}", "hello.yaml": hello,
		"shares.yaml": head + "shares: [{namespace: x, guarantee: 2}, {namespace: z, limit: 0}]}",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, tt := range []struct {
		args string
		code Code
		want string
	}{
		{"--wait 4s --wait-of longest --plot plot.svg", OK, "defaults, without a pool: needs 2 devices.\n  defaults, in a pool: needs 1 device.\n"},
		{"--wait 1s --pool defaults", OK, "waits longer on any number of devices"},
		{"--wait 4s --devices 1 --pool none", OK, "needs more devices than were tried"},
		{"--wait 3s --devices 1-2 --pool minResidency=50s -o yaml", OK, "answers:\n- devices: 2\n  pool: minResidency=50s\n"},
		{"--pool pool.yaml -o json", OK, `"devices": 2`},
		{"--pool shares.yaml --devices 3 -o json", OK, `"timedOut": 1`},
		{"--service-column model", OK, "3 requests to 3 Services"},
		{"--pool shares.yaml --devices 1,3", Usage, "its guarantees add up to 2"},
		{"--pool typo.yaml", Usage, "has no field spec.keepwarm"},
		{"--pool hello.yaml", Usage, "0 objects of kind CapacityPool"},
		{"--pool default", Usage, "defaults or none"},
		{"--pool defaults", Usage, "give --devices"},
		{"--pool capacity=2", Usage, "give the capacity with --devices"},
		{"--pool maxWait=1d --devices 1", Usage, "spec.maxWait; use a duration"},
		{"--devices 8-4", Usage, "as in 8, or 4,6,8"},
		{"--devices 1-100", Usage, "at most 64"},
		{"--speed 0", Usage, "--speed is 0"},
		{"--from yesterday", Usage, "use a date such as"},
	} {
		var out strings.Builder
		code := Run(t.Context(), strings.Fields("ebb simulate - "+tt.args), strings.NewReader(requests), &out, &out)
		if code != tt.code || !strings.Contains(out.String(), tt.want) {
			t.Errorf("%s exits with %d, want %d and %q:\n%s", tt.args, code, tt.code, tt.want, &out)
		}
	}
	if svg, _ := os.ReadFile("plot.svg"); !strings.Contains(string(svg), "Devices") {
		t.Error("there is no plot by devices")
	}
}
