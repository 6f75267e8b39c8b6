package main

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
)

func TestOnlyTheTablesAreReplaced(t *testing.T) {
	catalogue := []diagnosis.Entry{{Cause: v1.CauseCrashed, Class: v1.ClassFault, Summary: "It exits", Remedy: "Mend it."}}
	head, tail := "Before.\n"+fmt.Sprintf(opening, v1.ClassFault), closing+"After.\n"
	got, err := withTables(head+"| stale |\n"+tail, catalogue)
	if want := head + "\n| Cause | The message starts with | Remedy |\n|---|---|---|\n| `Crashed` | It exits | Mend it. |\n\n" + tail; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if _, err := withTables(head, catalogue); err == nil || !strings.Contains(err.Error(), "class Fault") {
		t.Errorf("a page without a place for a class gives %v", err)
	}
}
