package simulate

// Bisect tries numbers of devices, from least to most, until it has tried the fewest that are
// enough and one less. It assumes that more never hurt, and gives up once try says that the
// devices were never all taken.
func Bisect(least, most int32, try func(devices int32) (enough, filled bool)) {
	tooFew, devices := least-1, least
	for {
		enough, filled := try(devices)
		if enough {
			break
		}
		if !filled || devices >= most {
			return
		}
		tooFew, devices = devices, min(2*devices, most)
	}
	for devices-tooFew > 1 {
		middle := (tooFew + devices) / 2
		if enough, _ := try(middle); enough {
			devices = middle
		} else {
			tooFew = middle
		}
	}
}
