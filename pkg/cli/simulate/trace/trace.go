// Package trace reads a record of requests from CSV or JSON Lines, as programs
// write those and as spreadsheets save them. What could mean two things is an error.
package trace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The bounds of a trace.
const (
	MaxBytes    = 512 << 20
	MaxLength   = 366 * 24 * time.Hour
	MaxRequest  = 24 * time.Hour
	MaxServices = 2000
	// MaxDevices bounds those of one pod, and those of a simulated cluster.
	MaxDevices = 10_000
)

// A Request comes At a time after the trace's first one.
type Request struct{ At, Takes time.Duration }

// DateOrder says what 01/02/2024 means.
type DateOrder string

// The orders. The empty one is found from the dates, if they allow only one.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

// Options settle what a file leaves open. Errors name them as the flags of "ebb simulate".
type Options struct {
	// The columns are found by their usual names if these are empty.
	TimeColumn, DurationColumn, ServiceColumn string
	// ByService divides the requests among Services. Otherwise they are all one's.
	ByService bool
	// TimeUnit and DurationUnit are those of bare numbers, if not 0.
	TimeUnit, DurationUnit time.Duration
	DateOrder              DateOrder
	// Decimal is '.', ',' or 0.
	Decimal byte

	// Duration, unless it is 0, is that of every request.
	Duration time.Duration
	// PerContextToken and PerGeneratedToken give the durations of a trace that has only tokens.
	PerContextToken, PerGeneratedToken time.Duration

	// From and Until keep the requests that come at or after the one, and before the other.
	From, Until Moment
	// Speed, unless it is 0, divides all times and durations.
	Speed float64
}

// A Trace has at least one request.
type Trace struct {
	// Requests are in order of arrival.
	Requests []Request
	// Services have the same requests, and are in order of their names.
	Services []Service
	// Notes say what had to be assumed.
	Notes []string
}

// Read takes UTF-8, or UTF-16 with a byte order mark.
func Read(r io.Reader, o Options) (Trace, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder())), MaxBytes+1))
	if err != nil {
		return Trace{}, fmt.Errorf("reading the trace: %w", err)
	}
	var t *table
	switch start := bytes.TrimSpace(text); {
	case len(text) > MaxBytes:
		return Trace{}, fmt.Errorf("the trace is larger than %d MiB; replay a part of it", MaxBytes>>20)
	case bytes.HasPrefix(start, []byte("PK\x03\x04")), bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return Trace{}, errors.New("this is a workbook or a compressed file; save or unpack it as CSV")
	case bytes.HasPrefix(bytes.TrimLeft(start, "[ \t\r\n"), []byte("{")):
		t, err = readJSON(text, o)
	default:
		t, err = readCSV(text, o)
	}
	if err != nil {
		return Trace{}, err
	}
	if len(t.lines) == 0 {
		return Trace{}, errors.New("the trace has no requests")
	}
	return t.trace(o)
}

func (t *table) trace(o Options) (Trace, error) {
	arrivals, err := t.arrivals(o)
	if err != nil {
		return Trace{}, err
	}
	durations, err := t.durations(o)
	if err != nil {
		return Trace{}, err
	}
	first := slices.Min(arrivals)
	for i, at := range arrivals {
		if at-first > MaxLength || at-first < 0 {
			return Trace{}, t.fault(timeRole, i, "is more than a year after line %d; mend one of them, or give --time-unit", t.lines[slices.Index(arrivals, first)])
		}
	}
	rows, err := t.between(arrivals, o)
	if err != nil {
		return Trace{}, err
	}
	rows, err = t.withService(rows, o)
	if err != nil {
		return Trace{}, err
	}
	slices.SortFunc(rows, func(a, b int) int {
		return cmp.Or(cmp.Compare(arrivals[a], arrivals[b]), cmp.Compare(durations[a], durations[b]))
	})
	requests := make([]Request, len(rows))
	for i, row := range rows {
		requests[i] = Request{o.sped(arrivals[row] - arrivals[rows[0]]), o.sped(durations[row])}
	}
	services, err := t.services(rows, requests)
	if err != nil {
		return Trace{}, err
	}
	return Trace{requests, services, t.notes}, nil
}

func (o Options) sped(d time.Duration) time.Duration {
	if o.Speed == 0 || o.Speed == 1 {
		return d
	}
	return time.Duration(float64(d) / o.Speed)
}

func (t *table) durations(o Options) ([]time.Duration, error) {
	out := make([]time.Duration, len(t.lines))
	switch {
	case o.Duration > 0:
		return slices.Repeat([]time.Duration{o.Duration}, len(out)), nil
	case t.columns[durationRole].name != "":
		return t.spans(o)
	case t.columns[generatedRole].name == "":
		return nil, errors.New("no column has the requests' durations; name it with --duration-column, or give them all one with --duration")
	}
	t.notes = append(t.notes, fmt.Sprintf("The trace has no durations, so a request takes %v for each generated token and %v for each of its context.",
		o.PerGeneratedToken, o.PerContextToken))
	for r, each := range []time.Duration{contextRole: o.PerContextToken, generatedRole: o.PerGeneratedToken} {
		if each == 0 {
			continue
		}
		for i, cell := range t.columns[r].cells {
			tokens, ok := count(cell)
			if !ok || float64(tokens)*float64(each) > float64(MaxRequest) {
				return nil, t.fault(role(r), i, "is not a number of tokens that take less than %v", MaxRequest)
			}
			out[i] += time.Duration(tokens) * each
		}
	}
	return out, nil
}

// spans reads the column of durations.
func (t *table) spans(o Options) ([]time.Duration, error) {
	c := &t.columns[durationRole]
	unit, out := cmp.Or(o.DurationUnit, c.unit), make([]time.Duration, len(c.cells))
	decimal, err := t.decimalOf(durationRole, o)
	if err != nil {
		return nil, err
	}
	for i, cell := range c.cells {
		value, bare := number(cell, decimal)
		switch {
		case !bare:
			span, err := time.ParseDuration(withoutSpaces(cell))
			if err != nil {
				return nil, t.fault(durationRole, i, "is not a duration such as 0.25 or 250ms")
			}
			value = float64(span)
		case unit == 0:
			return nil, t.fault(durationRole, i, "has no unit; give --duration-unit, or end the column's name in _ms or _s")
		default:
			value *= float64(unit)
		}
		if value < 0 || value > float64(MaxRequest) {
			return nil, t.fault(durationRole, i, "is not from 0 to %v; check --duration-unit", MaxRequest)
		}
		out[i] = time.Duration(value + 0.5)
	}
	return out, nil
}
