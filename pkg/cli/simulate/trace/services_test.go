package trace

import (
	"fmt"
	"strings"
	"testing"
)

func moment(t *testing.T, text string) (m Moment) {
	t.Helper()
	if err := m.Set(text); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestServicesAndParts(t *testing.T) {
	const (
		models = "gmt_create,exec_time_seconds,checkpoint_model_version_id\n" +
			"2024-12-02 23:59:50,10.0,b\n2024-12-03 00:00:00,20.0,a\n2024-12-03 00:00:05,0.0,\n2024-12-03 00:00:10,30.0,b\n2024-12-04 00:00:00,40.0,a\n"
		teams = "time_s,duration_s,Namespace,Service,model,GPUs\n0,1,x,a,m,2\n1,1,y,a,m,\n"
		unix  = "ts,duration_s\n1733183999,1\n1733184000,2\n"
	)
	day := Options{ByService: true, From: moment(t, "2024-12-03"), Until: moment(t, "2024-12-04")}
	for _, tt := range []struct {
		text string
		o    Options
		want string
	}{
		{models, day, "[{default a 1 [{0s 20s}]} {default b 1 [{10s 30s}]}] [The requests with no checkpoint_model_version_id, 1 of 3, are left out.]"},
		{models, Options{From: moment(t, "10s"), Until: moment(t, "1m"), Speed: 10}, "[{default  1 [{0s 2s} {500ms 0s} {1s 3s}]}] []"},
		{models, Options{From: moment(t, "2024-12-04T01:00+01:00")}, "[{default  1 [{0s 40s}]}] []"},
		{models, Options{From: moment(t, "2025-01-01")}, "runs from 2024-12-02 23:59:50 to 2024-12-04 00:00:00 UTC"},
		{unix, day, "[{default  1 [{0s 2s}]}] [No column is called service"},
		{teams, Options{ByService: true}, "[{x a 2 [{0s 1s}]} {y a 1 [{1s 1s}]}] []"},
		{teams, Options{ByService: true, ServiceColumn: "Model"}, "[{x m 2 [{0s 1s}]} {y m 1 [{1s 1s}]}] []"},
		{teams, Options{}, "[{default  1 [{0s 1s} {1s 1s}]}] []"},
		{teams, Options{ByService: true, ServiceColumn: "app"}, `no column "app" for --service-column`},
		{teams + "2,1,x,A.,m,2\n", Options{ByService: true}, `"x/A." and "x/a" count as two Services`},
		{teams, day, "the trace has no dates"},
		{teams + "2,1,x,a,m,1\n", Options{ByService: true}, `line 4: GPUs "1" differs from line 2`},
		{teams + "2,1,x,b,m,0.5\n", Options{ByService: true}, `line 4: GPUs "0.5" is not a pod's number of devices`},
		{"time_s,duration_s,service\n0,1,\n", Options{ByService: true}, `the column "service" is empty`},
		{"time,duration\n03/12/2024 00:00:00,1s\n", day, "give --date-order"},
	} {
		trace, err := Read(strings.NewReader(tt.text), tt.o)
		if got := fmt.Sprint(trace.Services, trace.Notes, err); !strings.Contains(got, tt.want) {
			t.Errorf("%q with %+v gives %s, want %s", tt.text, tt.o, got, tt.want)
		}
	}
}
