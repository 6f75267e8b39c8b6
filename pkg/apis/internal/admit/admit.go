// Package admit is what the defaulting and validation of all kinds share.
package admit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	"github.com/ebb-serving/ebb/pkg/settings"
)

// Active reports whether ctx is that of a create or an update.
func Active(ctx context.Context) bool { return apis.IsInCreate(ctx) || apis.IsInUpdate(ctx) }

// Baseline returns the stored object during an update, and otherwise an empty one.
func Baseline[T any](ctx context.Context) (old *T, updating bool) {
	if old, ok := apis.GetBaseline(ctx).(*T); ok {
		return old, true
	}
	return new(T), false
}

// Refuse returns an error that reads "fault: path", with the remedy below it.
func Refuse(path, remedy, fault string, args ...any) *apis.FieldError {
	return &apis.FieldError{Message: fmt.Sprintf(fault, args...), Paths: []string{path}, Details: remedy}
}

// Malformed reports a name that one of Kubernetes' own checks found fault with.
func Malformed(path, value string, faults []string) *apis.FieldError {
	if len(faults) == 0 {
		return nil
	}
	return Refuse(path, strings.Join(faults, "\n"), "invalid value: %s", value)
}

// AnnotationPath is the path of an annotation within metadata.
func AnnotationPath(key string) string { return "annotations[" + key + "]" }

// Annotations reports the problems of annotations as errors, and the warnings as warnings.
func Annotations(problems, warnings []settings.Problem) (errs *apis.FieldError) {
	for _, p := range problems {
		errs = errs.Also(Refuse(AnnotationPath(p.Keys[0]), p.Remedy, "%s", p.Fault))
	}
	for _, p := range warnings {
		errs = errs.Also(Warn(p.Fault+"; "+p.Remedy, AnnotationPath(p.Keys[0])))
	}
	return errs
}

// Introduced leaves out the problems of annotations that old has too, so that an
// object that was stored under laxer rules stays editable.
func Introduced(problems []settings.Problem, annotations, old map[string]string) []settings.Problem {
	return slices.DeleteFunc(problems, func(p settings.Problem) bool {
		was, had := old[p.Keys[0]]
		return had && was == annotations[p.Keys[0]]
	})
}

// Warn returns a warning. It has no second line, because it travels in an HTTP header.
func Warn(message string, paths ...string) *apis.FieldError {
	return apis.ErrGeneric(message, paths...).At(apis.WarningLevel)
}

// RecordUser notes who made an object and who last changed its spec. An update
// that leaves the annotations out, as a replace from a file does, keeps the
// stored ones.
func RecordUser(ctx context.Context, meta *metav1.ObjectMeta, old metav1.ObjectMeta, specChanged bool) {
	user := apis.GetUserInfo(ctx)
	if user == nil {
		return
	}
	for _, key := range []string{serving.CreatorAnnotation, serving.LastModifierAnnotation} {
		if stored, had := old.Annotations[key]; had && !metav1.HasAnnotation(*meta, key) {
			metav1.SetMetaDataAnnotation(meta, key, stored)
		}
	}
	if apis.IsInCreate(ctx) {
		metav1.SetMetaDataAnnotation(meta, serving.CreatorAnnotation, user.Username)
	}
	if specChanged || apis.IsInCreate(ctx) {
		metav1.SetMetaDataAnnotation(meta, serving.LastModifierAnnotation, user.Username)
	}
}

// ValidateUsers refuses an edit of what RecordUser wrote.
func ValidateUsers(ctx context.Context, meta, old metav1.ObjectMeta, specChanged bool) (errs *apis.FieldError) {
	if !apis.IsInUpdate(ctx) {
		return nil
	}
	changed := func(key string) bool { return meta.Annotations[key] != old.Annotations[key] }
	const remedy = "leave the annotation out; Ebb keeps it"
	if changed(serving.CreatorAnnotation) {
		errs = Refuse(AnnotationPath(serving.CreatorAnnotation), remedy, "the creator cannot be changed")
	}
	if changed(serving.LastModifierAnnotation) && !specChanged {
		errs = errs.Also(Refuse(AnnotationPath(serving.LastModifierAnnotation), remedy, "the last modifier changes only with the spec"))
	}
	return errs.ViaField("metadata")
}
