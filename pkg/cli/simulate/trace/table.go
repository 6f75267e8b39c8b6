package trace

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// role is what a column is read for.
type role int

const (
	timeRole role = iota
	durationRole
	contextRole
	generatedRole
	serviceRole
	namespaceRole
	devicesRole
	roles
)

// usualNames are in lower case, with only their letters and digits.
var usualNames = [roles][]string{
	timeRole:      {"timestamp", "time", "datetime", "start", "starttime", "arrival", "arrivaltime", "ts", "t"},
	durationRole:  {"duration", "latency", "elapsed", "responsetime", "servicetime"},
	contextRole:   {"contexttokens", "inputtokens", "prompttokens"},
	generatedRole: {"generatedtokens", "outputtokens", "completiontokens"},
	serviceRole:   {"service", "servicename", "ksvc"},
	namespaceRole: {"namespace"},
	devicesRole:   {"devices", "gpus"},
}

// rarerNames count only if no column has a usual one.
var rarerNames = [roles][]string{
	timeRole:     {"gmtcreate", "createdat"},
	durationRole: {"exectime", "executiontime"},
	serviceRole:  {"model", "modelname", "modelid", "checkpointmodelversionid"},
}

// Units are those that a column's name may end in.
var Units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond, "millis": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "seconds": time.Second, "min": time.Minute, "days": 24 * time.Hour,
}

// A table has the columns that matter. One that is missing has no name.
type table struct {
	columns [roles]column
	lines   []int
	// decimal is the mark that the format fixes, or 0.
	decimal byte
	notes   []string
	// origin is the time from which arrivals count, or zero if the trace does not tell.
	origin time.Time
}

type column struct {
	name  string
	index int
	unit  time.Duration
	cells []string
}

func simplify(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, name)
}

// matches reports whether a column's name is one of some, with at most a unit after it.
func matches(name string, some []string) (unit time.Duration, ok bool) {
	for _, stem := range some {
		if rest, found := strings.CutPrefix(simplify(name), stem); found && (rest == "" || rest == "utc" || len(stem) > 2 && Units[rest] != 0) {
			return Units[rest], true
		}
	}
	return 0, false
}

// tableOf returns nil if the names have no column of times.
func tableOf(names []string, line int, o Options) (*table, error) {
	t := &table{}
	for r := range roles {
		if r >= serviceRole && !o.ByService {
			break
		}
		choices := [][]string{usualNames[r], rarerNames[r]}
		flag := [roles]string{timeRole: "--time-column", durationRole: "--duration-column", serviceRole: "--service-column"}[r]
		chosen := [roles]string{timeRole: o.TimeColumn, durationRole: o.DurationColumn, serviceRole: o.ServiceColumn}[r]
		if chosen != "" {
			choices = [][]string{{simplify(chosen)}}
		}
		for _, wanted := range choices {
			c, err := findColumn(names, wanted)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", line, err)
			}
			if c.name != "" {
				t.columns[r] = c
				break
			}
		}
		switch {
		case t.columns[timeRole].name == "":
			return nil, nil
		case chosen != "" && t.columns[r].name == "":
			return nil, fmt.Errorf("line %d: there is no column %q for %s", line, chosen, flag)
		}
	}
	return t, nil
}

func findColumn(names, wanted []string) (c column, err error) {
	for i, name := range names {
		unit, ok := matches(name, wanted)
		if ok && c.name != "" {
			return c, fmt.Errorf("both %.40q and %.40q could be the column to read; rename one", c.name, name)
		} else if ok {
			c = column{name: strings.TrimSpace(name), index: i, unit: unit}
		}
	}
	return c, nil
}

func (t *table) add(line int, row []string) {
	t.lines = append(t.lines, line)
	for r := range t.columns {
		if c := &t.columns[r]; c.name != "" && c.index < len(row) {
			c.cells = append(c.cells, strings.TrimSpace(row[c.index]))
		} else if c.name != "" {
			c.cells = append(c.cells, "")
		}
	}
}

func (t *table) fault(r role, row int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s %.40q %s", t.lines[row], t.columns[r].name, t.columns[r].cells[row], fmt.Sprintf(format, args...))
}

func isBlank(row []string) bool {
	return !slices.ContainsFunc(row, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}
