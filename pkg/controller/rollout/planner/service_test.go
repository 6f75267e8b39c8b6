package planner

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/autoscaler/scaling"
	"github.com/ebb-serving/ebb/pkg/controller/revision/diagnosis"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/budget"
	"github.com/ebb-serving/ebb/pkg/settings/policy"
)

const progressDeadline = 90 * time.Second

// A template is what a user asks for, and how long its pods then take.
type template struct {
	min, max int32
	// size is the slots of one pod. elsewhere says that it selects nodes of its own.
	size         int32
	elsewhere    bool
	start, drain second
}

func sized(pods int32) template { return template{min: pods, max: pods, size: 1, start: 3, drain: 2} }

func (t template) wanted(load int32) int32 {
	if t.max > 0 {
		load = min(load, t.max)
	}
	return max(load, t.min)
}

// A service has its user's wishes, and its share of the controller, the autoscaler and the ingress.
type service struct {
	*cluster
	auditor

	prefix string
	policy Policy
	// load is the pods that the traffic needs.
	load            int32
	paused, aborted bool
	request         string
	// exclusive says that nothing keeps two of its pods from one device.
	exclusive bool

	revisions []*revision
	stage     Stage
	report    StageStatus
	// routed is the shares that the ingress has.
	routed           []Share
	rollout, ingress actor
	// cached is the rollout's last read, unless that was stale already.
	cached []Revision
}

// A revision has its ReplicaSet, and what its autoscaler and its reconciler remember.
type revision struct {
	*service
	template

	name   Name
	madeAt second
	own    []*fault
	// tried says that it has had a trial pod.
	tried bool

	pods      []*pod
	scale     int32
	refusal   string
	replaceAt second

	// bound is the share that its autoscaler last took in.
	bound           Share
	hasChildren     bool
	queued, refused *fault
	answers, errors int64
	scaler          actor

	examiner   actor
	seen       diagnosis.Observation
	history    diagnosis.History
	record     v1.Diagnosis
	met, unmet bool
	suspect    *pod
	events     []corev1.Event
	found      *fault
	eventsPoll poll
	checkPoll  poll
}

// newService returns one at rest. Its pods take slots whether or not there are any.
func (c *cluster) newService(p Policy, first template, load int32) *service {
	s := &service{cluster: c, policy: p, load: load, prefix: "rstuvw"[len(c.services):][:1]}
	c.services = append(c.services, s)
	r := s.update(first)
	r.hasChildren, r.scale, s.routed = true, r.wanted(load), []Share{{Name: r.name, Percent: 100}}
	for range r.scale {
		c.t -= 1000
		p := r.newPod()
		p.bind()
		p.run()
		c.t += first.start
		p.run()
		c.t += 1000 - first.start
	}
	s.fewestReady = r.scale
	return s
}

func (s *service) update(t template) *revision {
	r := &revision{service: s, template: t, name: Name(fmt.Sprintf("%s%d", s.prefix, len(s.revisions)+1)), madeAt: s.t}
	s.revisions, s.aborted, s.cached = append(s.revisions, r), false, nil
	s.note("update to %s %+v", r.name, t)
	return r
}

func (s *service) retry() {
	s.request = fmt.Sprint(s.t)
	s.note("%s is retried by hand", s.newest().name)
}

func (s *service) newest() *revision { return s.revisions[len(s.revisions)-1] }

func (s *service) named(name Name) *revision {
	return s.revisions[max(0, slices.IndexFunc(s.revisions, func(r *revision) bool { return r.name == name }))]
}

func (r *revision) count(is func(*pod) bool) (n int32) {
	for _, p := range r.pods {
		if is(p) {
			n++
		}
	}
	return n
}

func (s *service) total(is func(*pod) bool) (n int32) {
	for _, r := range s.revisions {
		n += r.count(is)
	}
	return n
}

func (s *service) held() (slots int32) {
	for _, r := range s.revisions {
		slots += r.size * r.count((*pod).holdsRoom)
	}
	return slots
}

// changed is an informer's event for a pod or a Deployment.
func (r *revision) changed() {
	r.next, r.writes = r.t+1, 0
	r.wake(&r.examiner)
	r.wake(&r.scaler)
	r.wake(&r.rollout)
}

// objects appends to a slice, which saves an allocation for each read.
func (r *revision) objects(pods []*corev1.Pod) []*corev1.Pod {
	for _, p := range r.pods {
		if p.state != gone {
			pods = append(pods, &p.object)
		}
	}
	return pods
}

func (s *service) route() {
	if s.turn(&s.ingress) && len(s.stage.Shares) > 0 && !s.isRouted() {
		s.routed, s.next = s.stage.Shares, s.t+1
		s.wake(&s.rollout)
	}
}

func percentOf(shares []Share, name Name) int32 { return (&Stage{Shares: shares}).Share(name).Percent }

func (s *service) isRouted() bool {
	return !slices.ContainsFunc(s.stage.Shares, func(share Share) bool { return share.Percent != percentOf(s.routed, share.Name) })
}

// autoscale hears of a stage late, and of its load at once.
func (r *revision) autoscale() {
	bound, refused := r.bound, r.refused
	if r.turn(&r.scaler) {
		bound = r.stage.Share(r.name)
	}
	if !r.hasChildren && (bound.Bounded || refused != nil) {
		refused = r.fault(atChildren)
		r.hasChildren = refused == nil
	}
	scale, load := int32(0), ceil(float64(r.load)*float64(percentOf(r.routed, r.name))/100)
	switch {
	case !r.hasChildren:
	case bound.Bounded:
		bounds := scaling.Bounds{Min: bound.Least, Max: bound.Most(), Pods: r.count((*pod).counts)}
		scale = bounds.Allow(max(min(load, r.wanted(load)), bound.Least), r.scale)
	case bound.Percent > 0, r == r.revisions[0] && r.replacedAt == 0:
		scale = r.wanted(r.load)
	}
	queued := r.fault(atPool)
	if queued != nil && scale > r.scale {
		scale = r.scale
	} else {
		queued = nil
	}
	answers, errors := r.usage(bound, load)
	if bound != r.bound || scale != r.scale || queued != r.queued || refused != r.refused || answers != r.answers || errors != r.errors {
		if r == r.revisions[0] && bound.Bounded {
			r.replacedAt = r.t
		}
		r.bound, r.scale, r.queued, r.refused, r.answers, r.errors = bound, scale, queued, refused, answers, errors
		r.changed()
	}
}

// counts is how the autoscaler sees a pod.
func (p *pod) counts() bool {
	return p.state < ended && (p.graceEnd == never || !p.reached(p.graceEnd+10))
}

// usage returns what its StagePodAutoscaler has counted.
func (r *revision) usage(bound Share, load int32) (answers, errors int64) {
	switch f := r.fault(atAnswers); {
	case r.policy.MaxErrorPercent == nil, !bound.Bounded, r.count((*pod).counts) == 0:
		return 0, 0
	case load == 0 || r.count((*pod).isReady) == 0:
		return r.answers, r.errors
	case f != nil:
		f.shows()
		return 1000, 500
	}
	return 1000, 0
}

// A poll is a read that is repeated after a quarter of the wait so far.
type poll struct {
	begun       bool
	since, next second
}

func (p *poll) due(t second) bool {
	if !p.begun {
		*p = poll{begun: true, since: t, next: t}
	}
	if t < p.next {
		return false
	}
	p.next = t + min(max((t-p.since)/4, 2), 30)
	return true
}

var (
	plainSpec = &corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}
	// demandingSpec has all that can be missing.
	demandingSpec = &corev1.PodSpec{
		Containers: plainSpec.Containers, SchedulerName: "other", ResourceClaims: []corev1.PodResourceClaim{{Name: "gpu"}},
		Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}},
	}
)

func (f *fault) finding() *diagnosis.Finding {
	if f == nil {
		return nil
	}
	return &diagnosis.Finding{Cause: f.cause, Detail: f.words}
}

// examine does what the Revision's reconciler does.
func (r *revision) examine() {
	if !r.turn(&r.examiner) {
		return
	}
	o := &r.seen
	*o = diagnosis.Observation{
		Now: r.now(), Spec: plainSpec, Deadline: progressDeadline, Wanted: r.scale, Pods: r.objects(o.Pods[:0]),
		PodsRefused: r.refusal, ChildRefused: r.refused.finding(), Queued: r.queued.finding(),
	}
	if slices.ContainsFunc(r.own, func(f *fault) bool { return f.at == atScheduler && diagnosis.ClassOf(f.cause) == v1.ClassPrerequisite }) {
		o.Spec = demandingSpec
	}
	r.readEvents()
	met := r.checkPrerequisites()
	d, history, changes := diagnosis.Diagnose(*o, r.history)
	r.history = history

	next := min(secondOf(changes), secondOf(o.NextSuspect()))
	for _, p := range []poll{r.eventsPoll, r.checkPoll} {
		if p.begun {
			next = min(next, p.next)
		}
	}
	r.requeue(&r.examiner, next)
	if record := recordOf(d); record != r.record || met != r.met || (o.Unmet != nil) != r.unmet {
		r.record, r.met, r.unmet = record, met, o.Unmet != nil
		if r.verbose {
			r.note("  %s: %q since %d, confirmed at %d; met %v, unmet %v", r.name, record.Cause, secondOf(record.Since.Time)%never, secondOf(record.ConfirmedAt.Time)%never, met, r.unmet)
		}
		r.meet(record.Cause)
		r.wake(&r.examiner)
		r.wake(&r.rollout)
	}
}

func recordOf(d diagnosis.Diagnosis) v1.Diagnosis {
	if !d.Found() {
		return v1.Diagnosis{}
	}
	return *d.Record()
}

func (r *revision) meet(cause v1.Cause) {
	for _, f := range r.own {
		f.met = f.met || f.cause == cause && f.active()
	}
}

func (r *revision) readEvents() {
	var suspect *pod
	if object := r.seen.Suspect(); object != nil {
		suspect = r.pods[slices.IndexFunc(r.pods, func(p *pod) bool { return &p.object == object })]
	}
	if suspect != r.suspect {
		r.suspect, r.events, r.eventsPoll = suspect, nil, poll{}
	}
	if suspect != nil && r.eventsPoll.due(r.t) {
		r.events = suspect.events
	}
	r.seen.Events = r.events
}

// checkPrerequisites sets what is unmet, and returns the condition PrerequisitesMet.
func (r *revision) checkPrerequisites() (met bool) {
	o, isTarget := &r.seen, r.stage.Target == r.name
	advancing := isTarget && r.stage.Share(r.name).Bounded && r.stage.RollbackReason == "" && !r.aborted
	awaits := isTarget && r.stage.RollbackReason != "" && diagnosis.ClassOf(r.stage.Retry.Cause) == v1.ClassPrerequisite
	begun, serving := r.met || r.unmet, r.count((*pod).isReady) > 0

	gated, undecided := false, !serving && (advancing || awaits)
	if advancing && budget.Swaps(r.policy) && !serving {
		symptom, _, _ := diagnosis.Diagnose(*o, r.history)
		gated = r.policy.Strategy == policy.ResourceUtil || begun || symptom.Is(v1.ClassNoRoom)
		if r.count((*pod).isPlaced) > 0 {
			gated = symptom.Cause == v1.CauseVolumeInUse
		}
	}
	if !gated && (!r.unmet || !undecided) && !o.WantsCheck() {
		r.found, r.checkPoll = nil, poll{}
	} else if r.checkPoll.due(r.t) {
		r.found = r.findable(check)
		if r.found == nil && gated && !r.met {
			r.found = r.findable(swapCheck)
		}
	}
	admitted := r.scale > 0 && r.count((*pod).live) >= r.scale
	if f := r.found; f != nil && (f.foundBy == check || gated) && (f.cause != v1.CauseAdmissionRefused || !admitted) {
		o.Unmet = f.finding()
		return false
	}
	return gated || r.met && advancing && !serving
}

func (r *revision) findable(by finder) *fault {
	for _, f := range r.own {
		if f.foundBy == by && f.active() {
			return f
		}
	}
	return nil
}

// restart leaves the controller only what it has stored.
func (s *service) restart() {
	s.cached = nil
	for _, r := range s.revisions {
		r.history, r.suspect, r.events, r.found, r.eventsPoll, r.checkPoll = diagnosis.History{}, nil, nil, nil, poll{}, poll{}
		if r.record.Cause != "" {
			r.history = diagnosis.Resume(&r.record)
		} else {
			r.forgetSigns()
		}
		s.wake(&r.examiner)
	}
}

// read also returns when time alone changes the counts.
func (s *service) read() (revisions []Revision, recheck second) {
	recheck, newest := never, s.newest()
	progress := v1.RolloutProgress{LastGood: string(s.stage.Good), Fallback: string(s.stage.Fallback)}
	progress.ProbationSince.Time = s.stage.ProbationSince
	revisions = make([]Revision, 0, len(s.revisions))
	var buffer [16]*corev1.Pod
	for _, r := range s.revisions {
		retired := r != newest && percentOf(s.routed, r.name) == 0
		if retired && len(r.pods) == 0 && s.stage.Share(r.name).Name == "" && !progress.MayReturnTo(string(r.name), s.now()) {
			continue
		}
		objects := r.objects(buffer[:0])
		counts := diagnosis.CountPods(objects, s.now())
		seen := Revision{
			Name: r.name, Min: r.min, Max: r.max, Demand: Demand{Steady: s.load, Burst: s.load, Threshold: 2, Hold: 20 * time.Second},
			Scale: r.scale, Pods: counts.All(), Placed: counts.Placed + counts.LeavingPlaced, Ready: counts.Ready, ReadySince: diagnosis.ReadySince(objects),
			Prepared: r.hasChildren && r.bound.Bounded, Retired: retired, Diagnosis: r.record, Met: r.met, Unmet: r.unmet,
			HasRoomForNewest: r == newest || newest.size <= r.size && !newest.elsewhere && !r.elsewhere, Exclusive: s.exclusive,
			Answers: r.answers, Errors: r.errors,
		}
		if r == newest {
			seen.Min = max(r.min, 1)
		}
		revisions, recheck = append(revisions, seen), min(recheck, secondOf(diagnosis.NextLoss(objects, s.now())))
	}
	return revisions, recheck
}

func (s *service) snapshot(revisions []Revision) Snapshot {
	snapshot := Snapshot{
		Now: s.now(), Policy: s.policy, Paused: s.paused, Aborted: s.aborted, Retry: s.request, Stage: s.stage,
		Newest: s.newest().name, LatestReady: s.revisions[0].name, Revisions: revisions,
		Applied: true, Measured: s.stage.Moving(), Routed: s.isRouted(),
	}
	for _, r := range s.revisions {
		if share := s.stage.Share(r.name); share.Bounded && r.hasChildren {
			snapshot.Applied = snapshot.Applied && r.bound.Bounded && r.bound.Least == share.Least && r.bound.Most() == share.Most()
			snapshot.Measured = snapshot.Measured && (r.bound.Bounded || share.Percent == 0 && r != s.newest())
		}
	}
	return snapshot
}

// control does what the rollout's reconciler does: it plans from its caches, and counts the pods anew before it grants one.
func (s *service) control() {
	if !s.turn(&s.rollout) {
		return
	}
	fresh, recheck := s.read()
	seen := fresh
	if stale := s.cached; s.lag > 0 && s.rng.IntN(4) == 0 && slices.EqualFunc(stale, fresh, func(a, b Revision) bool { return a.Name == b.Name }) {
		seen, s.cached = stale, nil
		s.wake(&s.rollout)
	} else {
		s.cached = fresh
	}
	snapshot := s.snapshot(seen)
	stage, report := Plan(snapshot)
	if s.cached == nil && stage.Grants(&s.stage) {
		for i, r := range fresh {
			seen[i].Pods, seen[i].Placed, seen[i].Ready, seen[i].ReadySince = r.Pods, r.Placed, r.Ready, r.ReadySince
		}
		stage, report = Plan(snapshot)
	}
	s.requeue(&s.rollout, min(recheck, secondOf(report.Recheck)))

	stage = stored(stage)
	if s.verbose && (!slices.Equal(stage.Shares, s.stage.Shares) || report.Phase != s.report.Phase || stage.Retry != s.stage.Retry) {
		s.note("%s %v good=%s full=%v free=%d: %s", report.Phase, stage.Shares, stage.Good, stage.Full, s.free(), report.Message)
	}
	s.checkStage(&snapshot, &stage, report)
	if !sameStage(&stage, &s.stage) {
		s.wake(&s.rollout)
		s.wake(&s.ingress)
		for _, r := range s.revisions {
			if stage.Share(r.name) != s.stage.Share(r.name) || r.name == stage.Target || r.name == s.stage.Target {
				s.wake(&r.scaler)
				s.wake(&r.examiner)
			}
		}
	}
	s.stage, s.report = stage, report
}

// stored returns a Stage as it comes back from the API server.
func stored(s Stage) Stage {
	for _, t := range []*time.Time{&s.Since, &s.SizedAt, &s.ServedAt, &s.ProbationSince, &s.Retry.At} {
		*t = t.Truncate(time.Second)
	}
	s.Retry.Outlast = s.Retry.Outlast.Truncate(time.Second)
	return s
}

func sameStage(a, b *Stage) bool {
	rest := func(s *Stage) any {
		return [...]any{s.Target, s.From, s.Good, s.Gaining, s.Fallback, s.RollbackReason, s.Ready, s.Trusted, s.Peak, s.Full, s.Held}
	}
	return slices.Equal(a.Shares, b.Shares) && a.Retry == b.Retry && rest(a) == rest(b) &&
		a.Since.Equal(b.Since) && a.SizedAt.Equal(b.SizedAt) && a.ServedAt.Equal(b.ServedAt) && a.ProbationSince.Equal(b.ProbationSince)
}

// atRest reports that the rollout of the newest revision is over, for better or worse.
func (s *service) atRest() bool { return s.stage.Target == s.newest().name && !s.stage.Moving() }

func (s *service) complete() bool { return s.atRest() && s.report.Phase == Complete }

// state is the ready pods and the traffic of each revision that has either a pod on a node or traffic.
func (s *service) state() string {
	parts := []string{string(s.report.Phase)}
	for _, r := range s.revisions {
		if percent := s.stage.Share(r.name).Percent; percent > 0 || r.count((*pod).isPlaced) > 0 {
			parts = append(parts, fmt.Sprintf("%s=%d@%d%%", r.name, r.count((*pod).isReady), percent))
		}
	}
	return strings.Join(parts, " ")
}
