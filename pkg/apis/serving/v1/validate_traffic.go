package v1

import (
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/internal/admit"
)

func validateTraffic(traffic []TrafficTarget, ofService bool) (errs *apis.FieldError) {
	var total int64
	tags := sets.New[string]()
	for i, t := range traffic {
		total += ptr.Deref(t.Percent, 0)
		faults := t.validate(ofService)
		if t.Tag != "" && tags.Has(t.Tag) {
			faults = faults.Also(admit.Refuse("tag", "give each target a tag of its own", "tag %q is used twice", t.Tag))
		}
		tags.Insert(t.Tag)
		errs = errs.Also(faults.ViaFieldIndex("traffic", i))
	}
	if total != 100 {
		errs = errs.Also(admit.Refuse("traffic", "make them total 100", "the percents add up to %d", total))
	}
	return errs
}

func (t TrafficTarget) validate(ofService bool) *apis.FieldError {
	errs := outside("percent", ptr.Deref(t.Percent, 0), 0, 100)
	for path, name := range map[string]string{"tag": t.Tag, "revisionName": t.RevisionName, "configurationName": t.ConfigurationName} {
		if name != "" {
			errs = errs.Also(admit.Malformed(path, name, validation.IsDNS1035Label(name)))
		}
	}
	if t.URL != nil {
		errs = errs.Also(admit.Refuse("url", "remove it; Ebb reports it in status", "a target's URL cannot be chosen"))
	}
	pinned := t.RevisionName != ""
	if t.LatestRevision != nil && *t.LatestRevision == pinned {
		errs = errs.Also(admit.Refuse("latestRevision", "set either revisionName or latestRevision: true",
			"latestRevision is %t and revisionName is %q", *t.LatestRevision, t.RevisionName))
	}
	switch {
	case ofService && t.ConfigurationName != "":
		errs = errs.Also(admit.Refuse("configurationName", "remove it, or use a Route", "a Service routes only to its own Configuration"))
	case !ofService && pinned == (t.ConfigurationName != ""):
		errs = errs.Also(apis.ErrGeneric("set exactly one", "revisionName", "configurationName"))
	}
	return errs
}
