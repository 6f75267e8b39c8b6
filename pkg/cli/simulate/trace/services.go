package trace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/text/unicode/norm"
)

// A Service is a part of a trace.
type Service struct {
	Namespace, Name string
	// Devices is what each of its pods takes.
	Devices int32
	// Requests are in order of arrival.
	Requests []Request
}

// cell is empty if the column is missing.
func (t *table) cell(r role, row int) string {
	if t.columns[r].name == "" {
		return ""
	}
	return t.columns[r].cells[row]
}

// withService leaves out the rows that name no Service, if they should.
func (t *table) withService(rows []int, o Options) ([]int, error) {
	name := t.columns[serviceRole].name
	switch {
	case !o.ByService:
		return rows, nil
	case name == "":
		t.notes = append(t.notes, "No column is called service, so all requests are one Service's. Name another with --service-column.")
		return rows, nil
	}
	all := len(rows)
	rows = slices.DeleteFunc(rows, func(row int) bool { return t.cell(serviceRole, row) == "" })
	if len(rows) == 0 {
		return nil, fmt.Errorf("the column %.40q is empty; name the one that has the Services with --service-column", name)
	}
	if len(rows) < all {
		t.notes = append(t.notes, fmt.Sprintf("The requests with no %.40s, %d of %d, are left out.", name, all-len(rows), all))
	}
	return rows, nil
}

// services divides the requests, each of which is from the row at its index.
func (t *table) services(rows []int, requests []Request) ([]Service, error) {
	type key struct{ namespace, name string }
	found, firstRow := map[key]Service{}, map[key]int{}
	for i, row := range rows {
		k := key{cmp.Or(t.cell(namespaceRole, row), "default"), t.cell(serviceRole, row)}
		devices, ok := count(cmp.Or(t.cell(devicesRole, row), "1"))
		if !ok || devices < 1 || devices > MaxDevices {
			return nil, t.fault(devicesRole, row, "is not a pod's number of devices, from 1 to %d", MaxDevices)
		}
		s, known := found[k]
		switch {
		case !known && len(found) == MaxServices:
			return nil, fmt.Errorf("the trace has more than %d Services; check --service-column, or replay a part with --from and --until", MaxServices)
		case !known:
			s, firstRow[k] = Service{Namespace: k.namespace, Name: k.name, Devices: int32(devices)}, row
		case s.Devices != int32(devices):
			return nil, t.fault(devicesRole, row, "differs from line %d; give all of a Service's requests the same", t.lines[firstRow[k]])
		}
		s.Requests = append(s.Requests, requests[i])
		found[k] = s
	}
	services := slices.SortedFunc(maps.Values(found), func(a, b Service) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	t.noteLookalikes(services)
	return services, nil
}

// noteLookalikes names the first two Services that may be one, spelt in two ways.
func (t *table) noteLookalikes(services []Service) {
	spellings := map[string]string{}
	for _, s := range services {
		name, essence := s.Namespace+"/"+s.Name, simplify(norm.NFKC.String(s.Namespace))+"/"+simplify(norm.NFKC.String(s.Name))
		if other, seen := spellings[essence]; seen {
			t.notes = append(t.notes, fmt.Sprintf("%+.60q and %+.60q count as two Services; spell them alike if they are one.", other, name))
			return
		}
		spellings[essence] = name
	}
}
