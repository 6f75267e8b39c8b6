package inventory

import (
	"cmp"
	"context"
	"slices"
	"sync"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"
)

// maxSelectors is how many compiled selectors are kept.
const maxSelectors = 256

var selectors = sync.OnceValue(func() *cel.Cache {
	return cel.NewCache(maxSelectors, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
})

// classDevices returns the node of each device that a class selects. One that is on no
// single node, or has a taint that keeps pods away, is left out.
func classDevices(c *class, published map[key]*slice) map[deviceID]string {
	// A driver replaces the slices of one of its pools by those of a later generation.
	latest := map[deviceID]int64{}
	for _, s := range published {
		of := deviceID{driver: s.Driver, pool: s.Pool.Name}
		latest[of] = max(latest[of], s.Pool.Generation)
	}
	nodes := map[deviceID]string{}
	for _, s := range published {
		if s.Pool.Generation < latest[deviceID{driver: s.Driver, pool: s.Pool.Name}] {
			continue
		}
		for i := range s.Devices {
			device := &s.Devices[i]
			node := ptr.Deref(cmp.Or(s.NodeName, device.NodeName), "")
			if node != "" && !slices.ContainsFunc(device.Taints, repels) && c.selects(s.Driver, device) {
				nodes[deviceID{s.Driver, s.Pool.Name, device.Name}] = node
			}
		}
	}
	return nodes
}

func repels(taint resourcev1.DeviceTaint) bool {
	return taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute
}

// selects is false where a selector fails, since the scheduler then allocates nothing.
func (c *class) selects(driver string, device *resourcev1.Device) bool {
	input := cel.Device{Driver: driver, AllowMultipleAllocations: device.AllowMultipleAllocations, Attributes: device.Attributes, Capacity: device.Capacity}
	for _, expression := range c.selectors {
		compiled := selectors().GetOrCompile(expression)
		if compiled.Error != nil {
			return false
		}
		matches, _, err := compiled.DeviceMatches(context.Background(), input)
		if err != nil || !matches {
			return false
		}
	}
	return true
}
