package node

import (
	"fmt"
	"runtime"
	"time"
)

// Describe returns the machine's cores and memory, as far as it can tell.
func (n *Node) Describe() string {
	text := fmt.Sprintf("%d cores", runtime.NumCPU())
	if cores, err := n.fs.CPUInfo(); err == nil && len(cores) > 0 {
		text = fmt.Sprintf("%d cores (%s)", len(cores), cores[0].ModelName)
	}
	if memory, err := n.fs.Meminfo(); err == nil && memory.MemTotalBytes != nil {
		text += fmt.Sprintf(" with %.0f GiB", float64(*memory.MemTotalBytes)/(1<<30))
	}
	return text
}

// BusyCores watches the machine for a period, and returns how many cores were in use. Time that a
// hypervisor took counts as used.
func (n *Node) BusyCores(period time.Duration) (float64, error) {
	before, err := n.busySeconds()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	time.Sleep(period)
	after, err := n.busySeconds()
	return (after - before) / time.Since(began).Seconds(), err
}

// LoadAverage returns how many processes could run, on average over about the last five minutes.
func (n *Node) LoadAverage() (float64, error) {
	load, err := n.fs.LoadAvg()
	if err != nil {
		return 0, fmt.Errorf("reading the load average: %w", err)
	}
	return load.Load5, nil
}

// CPUByProgram returns the CPU time of every process and of its ended children, by the program's name.
func (n *Node) CPUByProgram() (map[string]time.Duration, error) {
	const tick = 10 * time.Millisecond
	all, err := n.fs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	spent := map[string]time.Duration{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil { // Otherwise it has just ended.
			spent[stat.Comm] += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
		}
	}
	return spent, nil
}

// WatchSteal returns what tells how many cores a hypervisor has withheld since, on average.
func (n *Node) WatchSteal() (stolenCores func() float64) {
	before, beforeErr := n.fs.Stat()
	began := time.Now()
	return func() float64 {
		after, err := n.fs.Stat()
		if beforeErr != nil || err != nil {
			return 0 // BusyCores reports that.
		}
		return (after.CPUTotal.Steal - before.CPUTotal.Steal) / time.Since(began).Seconds()
	}
}

func (n *Node) busySeconds() (float64, error) {
	stat, err := n.fs.Stat()
	if err != nil {
		return 0, fmt.Errorf("reading the machine's CPU time: %w", err)
	}
	cpu := stat.CPUTotal
	return cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal, nil
}
