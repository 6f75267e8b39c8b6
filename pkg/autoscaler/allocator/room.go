package allocator

import "math"

// A horizon is when devices are free.
type horizon int

const (
	atOnce horizon = iota
	// soon is when the idle pods that are leaving have ended.
	soon
	// later is when the busy ones have too.
	later
	// outOfSight is when pods have ended that cannot be displaced yet. Only the claim that
	// waits for them counts on that.
	outOfSight
)

// A room is the devices that nobody has been promised, by when they are free. A node, a
// namespace and the pool each have one. Only atOnce can be negative.
type room [outOfSight + 1]int32

// unbounded leaves headroom for what is added to it.
var unbounded = room{atOnce: math.MaxInt32 / 2}

func (r *room) by(h horizon) (devices int32) {
	for _, n := range r[:h+1] {
		devices += n
	}
	return devices
}

// take uses the latest devices that are there by h, and leaves the earlier ones to others.
func (r *room) take(devices int32, h horizon) {
	for ; h > atOnce; h-- {
		n := min(devices, r[h])
		r[h] -= n
		devices -= n
	}
	r[atOnce] -= devices
}

// when returns the horizon by which there are so many devices, or else outOfSight.
func (r *room) when(devices int32) (h horizon) {
	for h < outOfSight && r.by(h) < devices {
		h++
	}
	return h
}
