package rollout

import (
	"cmp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/planner"
)

// stageOf undoes specOf.
func stageOf(spec *v1.RolloutOrchestratorSpec) planner.Stage {
	progress, retry := spec.Progress, spec.Progress.Retry
	if progress.Target == "" {
		return planner.Stage{} // Or it is a stage of Knative's extension, which is planned anew.
	}
	stage := planner.Stage{
		Target: planner.Name(progress.Target), Good: planner.Name(progress.LastGood), RollbackReason: progress.Verdict,
		Ready: progress.ReadyReplicas, Trusted: progress.TrustedReplicas, Since: progress.Since.Time, SizedAt: progress.SizedAt.Time,
		Peak: progress.PeakReplicas, Full: progress.Full, Held: planner.Fraction{Pods: progress.PausedAt, Of: progress.PausedOf},
		ServedAt: progress.ServedAt.Time, Fallback: planner.Name(progress.Fallback), ProbationSince: progress.ProbationSince.Time,
		Retry: planner.Retry{
			Failures: retry.Failures, Cause: retry.Cause, At: retry.At.Time, Outlast: time.Duration(retry.OutlastSeconds) * time.Second,
			Unmet: retry.Unmet, Swap: retry.Swap, Spare: retry.Spare, Requested: retry.Requested,
		},
	}
	if len(spec.InitialRevisions) > 0 {
		stage.From = planner.Name(spec.InitialRevisions[0].RevisionName)
	}
	for _, e := range spec.StageTargetRevisions {
		stage.Shares = append(stage.Shares, planner.Share{
			Name: planner.Name(e.RevisionName), Percent: int32(min(ptr.Deref(e.Percent, 0), 100)), Bounded: e.TargetReplicas != nil,
			Least: e.LeastReplicas, Pods: ptr.Deref(e.TargetReplicas, 0) - e.ReservedReplicas, Reserved: e.ReservedReplicas, Need: e.NeededReplicas,
		})
	}
	return stage
}

func specOf(svc *serviceSnapshot, stage planner.Stage, policy planner.Policy) v1.RolloutOrchestratorSpec {
	stored := func(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }
	retry := stage.Retry
	spec := v1.RolloutOrchestratorSpec{
		RolloutStrategy:         strings.ToLower(string(policy.Strategy)),
		ConfigurationGeneration: svc.newest.ConfigurationGeneration(),
		Progress: v1.RolloutProgress{
			Target: string(stage.Target), LastGood: string(stage.Good), Verdict: stage.RollbackReason,
			ReadyReplicas: stage.Ready, TrustedReplicas: stage.Trusted, Since: stored(stage.Since), SizedAt: stored(stage.SizedAt),
			PeakReplicas: stage.Peak, Full: stage.Full, PausedAt: stage.Held.Pods, PausedOf: stage.Held.Of,
			ServedAt: stored(stage.ServedAt), Fallback: string(stage.Fallback), ProbationSince: stored(stage.ProbationSince),
			Retry: v1.RolloutRetry{
				Failures: retry.Failures, Cause: retry.Cause, At: stored(retry.At), OutlastSeconds: int32(retry.Outlast / time.Second),
				Unmet: retry.Unmet, Swap: retry.Swap, Spare: retry.Spare, Requested: retry.Requested,
			},
		},
	}
	for _, t := range svc.service.Spec.Traffic {
		entry := svc.entry(cmp.Or(t.RevisionName, svc.newest.Name), ptr.Deref(t.Percent, 0))
		entry.Tag, entry.LatestRevision = t.Tag, new(t.RevisionName == "")
		spec.TargetRevisions = append(spec.TargetRevisions, entry)
	}
	if stage.From != "" {
		spec.InitialRevisions = []v1.TargetRevision{svc.entry(string(stage.From), 100)}
	}
	for _, share := range stage.Shares {
		entry := svc.entry(string(share.Name), int64(share.Percent))
		if share.Bounded {
			entry.TargetReplicas, entry.Direction = new(share.Most()), v1.DirectionDown
			entry.LeastReplicas, entry.ReservedReplicas, entry.NeededReplicas = share.Least, share.Reserved, share.Need
		}
		if share.Name == stage.Gaining {
			entry.Direction = v1.DirectionUp
		}
		spec.StageTargetRevisions = append(spec.StageTargetRevisions, entry)
	}
	if stage.Moving() {
		spec.TargetFinishTime = new(stored(stage.Since.Add(policy.StageTimeout)))
	}
	return spec
}

func (svc *serviceSnapshot) entry(name string, percent int64) v1.TargetRevision {
	entry := v1.TargetRevision{TrafficTarget: v1.TrafficTarget{RevisionName: name, LatestRevision: new(name == svc.newest.Name)}}
	if percent > 0 {
		entry.Percent = &percent
	}
	if rev := svc.revision(name); rev != nil {
		if policy := rev.scaling.Policy; policy.Min > 0 {
			entry.MinScale = &policy.Min
		}
		if policy := rev.scaling.Policy; policy.Max > 0 {
			entry.MaxScale = &policy.Max
		}
	}
	return entry
}
