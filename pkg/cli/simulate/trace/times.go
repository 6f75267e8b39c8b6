package trace

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

// compact would be a Unix time too, but of no unit in this century.
const compact = "20060102150405"

var shortDotted = regexp.MustCompile(`^\d\d\.\d\d?\.\d\d\b`)

// arrivals returns each row's time, from an origin that they share.
func (t *table) arrivals(o Options) ([]time.Duration, error) {
	first := t.columns[timeRole].cells[0]
	if _, err := time.Parse(compact, first); (err != nil || o.TimeUnit != 0) && strings.Trim(withoutSpaces(first), "0123456789.,eE+") == "" && first != "" {
		return t.offsets(o)
	}
	dates, err := t.datesInOrder(o)
	if err != nil {
		return nil, err
	}
	t.origin = dates[0]
	out := make([]time.Duration, len(dates))
	for i, at := range dates {
		out[i] = at.Sub(t.origin)
	}
	return out, nil
}

// datesInOrder finds out whether the day or the month comes first.
func (t *table) datesInOrder(o Options) ([]time.Time, error) {
	if o.DateOrder != "" {
		return t.dates(o.DateOrder)
	}
	monthFirst, monthErr := t.dates(MonthFirst)
	if !slices.ContainsFunc(t.columns[timeRole].cells, dependsOnOrder) {
		return monthFirst, monthErr
	}
	dayFirst, dayErr := t.dates(DayFirst)
	switch {
	case monthErr != nil && dayErr != nil && len(monthFirst) >= len(dayFirst):
		return nil, monthErr
	case monthErr != nil && shortDotted.MatchString(t.columns[timeRole].cells[0]):
		return nil, t.fault(timeRole, 0, "could have the day or the year first; give --date-order dmy, or write the year in full")
	case monthErr != nil:
		return dayFirst, dayErr
	case dayErr != nil:
		return monthFirst, nil
	}
	for i := range dayFirst {
		if dayFirst[i].Sub(dayFirst[0]) != monthFirst[i].Sub(monthFirst[0]) {
			return nil, t.fault(timeRole, i, "could have the day or the month first; give --date-order dmy or mdy")
		}
	}
	if (o.From.isDate() || o.Until.isDate()) && !dayFirst[0].Equal(monthFirst[0]) {
		return nil, t.fault(timeRole, 0, "could have the day or the month first; give --date-order dmy or mdy")
	}
	return dayFirst, nil
}

func dependsOnOrder(cell string) bool {
	i := strings.IndexAny(cell, "/-.")
	return i == 1 || i == 2
}

// offsets reads Unix times, and times since a start.
func (t *table) offsets(o Options) ([]time.Duration, error) {
	c := &t.columns[timeRole]
	decimal, err := t.decimalOf(timeRole, o)
	if err != nil {
		return nil, err
	}
	values := make([]float64, len(c.cells))
	for i, cell := range c.cells {
		var ok bool
		values[i], ok = number(cell, decimal)
		if !ok {
			return nil, t.fault(timeRole, i, "is not a number, as the time on line %d is", t.lines[0])
		}
	}
	unit, least := cmp.Or(o.TimeUnit, c.unit), slices.Min(values)
	switch {
	case unit != 0:
	case least >= 1e8: // A Unix time has a thousand times as much in each finer unit.
		unit = time.Second / time.Duration(math.Pow(1000, min(3, math.Floor(math.Log10(least/1e8)/3))))
	default:
		return nil, t.fault(timeRole, 0, "has no unit; give --time-unit s, ms, or days for a spreadsheet's dates")
	}
	if seconds := least * unit.Seconds(); seconds >= 1e8 && seconds < 4e9 && unit <= time.Second {
		t.origin = time.UnixMicro(int64(seconds * 1e6))
	}
	out := make([]time.Duration, len(values))
	for i, value := range values {
		out[i] = time.Duration(min((value-least)*float64(unit), float64(2*MaxLength))).Round(time.Microsecond)
	}
	return out, nil
}

// layouts returns every way to write a time, the likeliest first. Go reads a fraction after any seconds.
func layouts(order DateOrder) (all []string) {
	dates := []string{"2006-1-2", "2006/1/2", "2006.1.2", "2.1.2006", "2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2 January 2006", "Jan 2, 2006", "January 2, 2006", "Mon, 2 Jan 2006"}
	if order == DayFirst {
		dates = append(dates, "2/1/2006", "2/1/06", "2-1-2006", "2.1.06")
	} else {
		dates = append(dates, "1/2/2006", "1/2/06", "1-2-2006")
	}
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT"} {
		for _, date := range dates {
			for _, clock := range []string{" 15:04:05", "T15:04:05", ", 15:04:05", " 3:04:05 PM", ", 3:04:05 PM", " 15:04", "T15:04", " 3:04 PM"} {
				all = append(all, date+clock+zone)
			}
		}
		all = append(all, "2/Jan/2006:15:04:05"+zone)
	}
	return append(all, compact)
}

// dates returns, with an error, the rows that came before it.
func (t *table) dates(order DateOrder) ([]time.Time, error) {
	cells, known := t.columns[timeRole].cells, layouts(order)
	out := make([]time.Time, 0, len(cells))
	var zoned, seconds bool
	for i, cell := range cells {
		at, err := time.Parse(known[0], cell)
		if err != nil {
			cell = strings.ToUpper(strings.Join(strings.Fields(strings.TrimPrefix(cell, "'")), " "))
			found := slices.IndexFunc(known, func(layout string) bool { at, err = time.Parse(layout, cell); return err == nil })
			if found < 0 {
				return out, t.fault(timeRole, i, "is not a date and time such as 2024-05-31 18:17:03.5; mend or remove the line")
			}
			known = slices.Insert(slices.Delete(slices.Clone(known), found, found+1), 0, known[found])
		}
		hasZone := strings.ContainsAny(known[0], "ZUG")
		if i == 0 {
			zoned = hasZone
		}
		if hasZone != zoned {
			return out, t.fault(timeRole, i, "and line %d differ in having a time zone; give one on both or on neither", t.lines[0])
		}
		seconds = seconds || strings.Contains(known[0], "05")
		out = append(out, at)
	}
	if note := "The times have no seconds, so each minute's requests come at once."; !seconds && !slices.Contains(t.notes, note) {
		t.notes = append(t.notes, note)
	}
	return out, nil
}
