package cli

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/planner"
)

const lastWords = "panic: out of cheese"

var crash = diagnosis.Finding{Cause: v1.CauseCrashed, Detail: lastWords}

// state is what the cluster says of the Service app, whose newest revision is app-2.
type state struct {
	service v1.Service
	rollout v1.RolloutOrchestrator
	found   *v1.Diagnosis
}

type step func(*state)

// conditions gives Ready the words of the last of the two that decides it.
func conditions(template, route apis.Condition) step {
	return func(s *state) {
		template.Type, route.Type = v1.ServiceConditionConfigurationsReady, v1.ServiceConditionRoutesReady
		ready := template
		if template.IsTrue() || route.IsFalse() && !template.IsFalse() {
			ready = route
		}
		ready.Type = apis.ConditionReady
		s.service.Status.Conditions = []apis.Condition{template, route, ready}
	}
}

func phase(p planner.Phase, message string) step {
	return func(s *state) {
		s.rollout.Spec.Progress.Target, s.rollout.Spec.Progress.LastGood = "app-2", "app-1"
		s.rollout.Status.Annotations = map[string]string{serving.RolloutTargetAnnotation: "app-2", serving.RolloutPhaseAnnotation: string(p)}
		s.rollout.Status.Conditions = []apis.Condition{{Type: apis.ConditionReady, Message: message}}
	}
}

func progress(edit func(*v1.RolloutProgress)) step {
	return func(s *state) { edit(&s.rollout.Spec.Progress) }
}

func found(cause v1.Cause, age time.Duration) step {
	return func(s *state) {
		message := diagnosis.Finding{Cause: cause, Detail: lastWords}.Message()
		s.found = &v1.Diagnosis{Cause: cause, Class: diagnosis.ClassOf(cause), Message: message, Since: metav1.NewTime(time.Now().Add(-age))}
	}
}

func summaryOf(steps ...step) summary {
	var s state
	s.service.Name, s.service.Status.LatestCreatedRevisionName = "app", "app-2"
	for _, apply := range steps {
		apply(&s)
	}
	out := summarize(&s.service, &s.rollout)
	if out.newest = s.found; s.found != nil {
		out.Diagnoses = []revisionDiagnosis{{"app-2", *s.found}}
	}
	return out
}

var (
	met            = apis.Condition{Status: corev1.ConditionTrue}
	undecided      = apis.Condition{Status: corev1.ConditionUnknown}
	outOfDate      = apis.Condition{Status: corev1.ConditionUnknown, Reason: v1.ReasonOutOfDate}
	revisionFailed = apis.Condition{Status: corev1.ConditionFalse, Reason: v1.ReasonRevisionFailed, Message: `Revision "app-2" failed: ` + crash.Message()}
	unroutable     = apis.Condition{Status: corev1.ConditionFalse, Reason: v1.ReasonRevisionMissing}
	routedBack     = apis.Condition{Status: corev1.ConditionFalse, Reason: v1.ReasonRolledBack, Message: "Rolled back to app-1, because app-2 was withdrawn: " + crash.Message()}
)

func rolledBack(s *state) {
	conditions(met, routedBack)(s)
	phase(planner.RolledBack, routedBack.Message)(s)
	s.rollout.Spec.Progress.Verdict, s.rollout.Spec.Progress.Retry.Cause = crash.Message(), crash.Cause
}

func TestWhenAWaitEnds(t *testing.T) {
	const waits Code = -1
	heard := progress(func(p *v1.RolloutProgress) { p.Retry.Requested = "now" })
	probation := func(age time.Duration) step {
		return progress(func(p *v1.RolloutProgress) {
			p.Fallback, p.ProbationSince = "app-1", metav1.NewTime(time.Now().Add(-age))
		})
	}
	for rule, tt := range map[string]struct {
		asked     request
		probation bool
		state     []step
		want      Code
	}{
		"a rollback is a failure":                      {state: []step{rolledBack}, want: Failed},
		"but not while it is under way":                {state: []step{conditions(revisionFailed, undecided), phase(planner.RollingBack, "")}, want: waits},
		"nor when the template is newer":               {state: []step{rolledBack, conditions(outOfDate, routedBack)}, want: waits},
		"nor before the new template has a revision":   {asked: request{replaces: "app-2"}, state: []step{rolledBack}, want: waits},
		"nor when the rollout has gone on":             {state: []step{rolledBack, phase(planner.Complete, "")}, want: waits},
		"nor for a change of another revision":         {asked: request{unrelated: true}, state: []step{rolledBack}, want: OK},
		"a Route that is behind has not failed":        {state: []step{conditions(met, unroutable)}, want: waits},
		"nor has one whose revision is starting":       {state: []step{conditions(undecided, unroutable)}, want: waits},
		"a retry waits to be heard":                    {asked: request{retry: "now"}, state: []step{rolledBack}, want: waits},
		"and for its trial":                            {asked: request{retry: "now"}, state: []step{rolledBack, heard, progress(func(p *v1.RolloutProgress) { p.Retry.Swap = true })}, want: waits},
		"and for the status of the new stage":          {asked: request{retry: "now"}, state: []step{rolledBack, heard, func(s *state) { s.rollout.Generation++ }}, want: waits},
		"and then fails anew":                          {asked: request{retry: "now"}, state: []step{rolledBack, heard}, want: Failed},
		"a first revision gets some time":              {state: []step{conditions(revisionFailed, unroutable), found(v1.CauseCrashed, time.Second)}, want: waits},
		"and then has failed":                          {state: []step{conditions(revisionFailed, unroutable), found(v1.CauseCrashed, time.Minute)}, want: Failed},
		"a retry gives it that time again":             {asked: request{retry: "now"}, state: []step{conditions(revisionFailed, unroutable), found(v1.CauseCrashed, time.Hour), heard}, want: waits},
		"no room is no failure, even if it is False":   {state: []step{conditions(revisionFailed, unroutable), found(v1.CauseUnschedulable, time.Hour)}, want: waits},
		"a missing prerequisite gets some time":        {state: []step{conditions(undecided, undecided), found(v1.CauseSecretMissing, time.Second)}, want: waits},
		"and then is left to go on by itself":          {state: []step{conditions(undecided, undecided), found(v1.CauseSecretMissing, time.Minute)}, want: TimedOut},
		"which is a failure if the Service says so":    {state: []step{conditions(revisionFailed, met), phase(planner.WaitingForPrerequisite, ""), found(v1.CauseImageMissing, time.Minute)}, want: Failed},
		"a pull takes as long as it takes":             {state: []step{conditions(undecided, undecided), found(v1.CauseImagePulling, time.Hour)}, want: waits},
		"Ready is the end":                             {state: []step{conditions(met, met), phase(planner.Complete, ""), probation(0)}, want: OK},
		"unless the probation is to be waited out":     {probation: true, state: []step{conditions(met, met), phase(planner.Complete, ""), probation(0)}, want: waits},
		"which ends after a minute":                    {probation: true, state: []step{conditions(met, met), phase(planner.Complete, ""), probation(61 * time.Second)}, want: OK},
		"or when a fault from within it is dealt with": {probation: true, state: []step{conditions(met, met), phase(planner.Complete, ""), probation(61 * time.Second), found(v1.CauseCrashed, 5*time.Second)}, want: waits},
	} {
		f := &follower{request: tt.asked, waiting: waiting{patience: 20 * time.Second, probation: tt.probation}}
		end, reached := settled(f, f.observe(summaryOf(tt.state...), time.Now()))
		if !reached {
			end.code = waits
		}
		if end.code != tt.want {
			t.Errorf("%s: got %d, want %d", rule, end.code, tt.want)
		}
	}
}

func TestAContainersLastWordsArePrintedOnce(t *testing.T) {
	var printed []string
	for _, at := range []summary{
		summaryOf(conditions(revisionFailed, undecided), phase(planner.Progressing, "Waiting for app-2. "+crash.Message()), found(v1.CauseCrashed, 0)),
		summaryOf(conditions(revisionFailed, undecided), phase(planner.RollingBack, "Rolling back: "+crash.Message()+" Now: 1 pod.")),
	} {
		printed = append(printed, at.progress())
	}
	p := &page{}
	summaryOf(rolledBack, conditions(revisionFailed, met), found(v1.CauseCrashed, 0)).write(p)
	want := `Waiting for app-2. A container exits.
Rolling back: A container exits. Now: 1 pod.
Failed app (RevisionFailed) Revision "app-2" failed: ` + crash.Message() + `
Rolled back to app-1, because app-2 was withdrawn: A container exits.
`
	if got := strings.Join(append(printed, p.String()), "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestAReadyServiceWaitsForNothing(t *testing.T) {
	p := &page{}
	summaryOf(conditions(met, met), phase(planner.Draining, "Stage 1 of 1. Waiting for 1 pod to drain and leave.")).write(p)
	if want := "Ready app at\napp-2 has taken over, and older pods are finishing their requests. Its probation begins when they have left.\n"; p.String() != want {
		t.Errorf("got %q, want %q", p, want)
	}
}

func TestWhyHasTheCataloguesWordsForEveryCause(t *testing.T) {
	for _, e := range diagnosis.Catalogue {
		var s state
		found(e.Cause, 0)(&s)
		rev := &v1.Revision{Status: v1.RevisionStatus{Diagnosis: s.found}}
		got, p := accountOf("app", true, revisionView{Unanswered: "no"}.withTrouble(rev, v1.RolloutProgress{})), &page{}
		explanation{Revisions: []account{got}}.write(p)
		want := map[v1.CauseClass]string{v1.ClassNoRoom: v1.ReasonWaitingForCapacity, v1.ClassPrerequisite: causeFailing, v1.ClassFault: causeFailing}[e.Class]
		if e.Cause == v1.CauseImagePulling {
			want = causeUnknown
		}
		if got.Cause != want || !strings.Contains(p.String(), s.found.Message) {
			t.Errorf("%s gives the cause %s, want %s, and:\n%s", e.Cause, got.Cause, want, p)
		}
	}
}
