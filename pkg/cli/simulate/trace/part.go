package trace

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Moment is a date, or a time since a trace's first request. The zero Moment is none.
// It is the value of a flag.
type Moment struct {
	text   string
	date   time.Time
	offset time.Duration
}

func (m *Moment) String() string { return m.text }

// Type names the flag's value.
func (m *Moment) Type() string { return "TIME" }

// Set takes a date without a zone for UTC, as Read does.
func (m *Moment) Set(text string) error {
	if offset, err := time.ParseDuration(text); err == nil && offset >= 0 {
		*m = Moment{text: text, offset: offset}
		return nil
	}
	for _, clock := range []string{"", " 15:04", "T15:04", " 15:04:05", "T15:04:05", " 15:04:05Z07:00", "T15:04:05Z07:00", "T15:04Z07:00"} {
		if date, err := time.Parse(time.DateOnly+clock, text); err == nil {
			*m = Moment{text: text, date: date}
			return nil
		}
	}
	return errors.New("use a date such as 2024-05-31 or 2024-05-31T18:00, or a time since the first request such as 90m")
}

func (m *Moment) isDate() bool { return !m.date.IsZero() }

// between returns the rows that come from o.From until o.Until.
func (t *table) between(arrivals []time.Duration, o Options) (rows []int, err error) {
	if (o.From.isDate() || o.Until.isDate()) && t.origin.IsZero() {
		return nil, errors.New("the trace has no dates; give --from and --until as times since its first request, such as 90m")
	}
	first, last := slices.Min(arrivals), slices.Max(arrivals)
	resolve := func(m Moment, otherwise time.Duration) time.Duration {
		switch {
		case m.text == "":
			return otherwise
		case m.isDate():
			return m.date.Sub(t.origin)
		default:
			return first + min(m.offset, 2*MaxLength)
		}
	}
	from, until := resolve(o.From, first), resolve(o.Until, last+1)
	for row, at := range arrivals {
		if at >= from && at < until {
			rows = append(rows, row)
		}
	}
	if len(rows) > 0 {
		return rows, nil
	}
	span := fmt.Sprint("lasts ", last-first)
	if !t.origin.IsZero() {
		span = fmt.Sprintf("runs from %s to %s UTC", t.origin.Add(first).UTC().Format(time.DateTime), t.origin.Add(last).UTC().Format(time.DateTime))
	}
	return nil, fmt.Errorf("no request comes between --from and --until; the trace %s", span)
}
