package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmap"

	"github.com/ebb-serving/ebb/pkg/apis/serving"
	v1 "github.com/ebb-serving/ebb/pkg/apis/serving/v1"
	"github.com/ebb-serving/ebb/pkg/controller/rollout/planner"
)

func (a *app) rollout() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rollout", Short: "Follow, pause, resume, abort, retry or undo a Service's rollout",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	verb := func(verb, short string) *cobra.Command { return &cobra.Command{Use: verb + " NAME", Short: short} }
	cmd.AddCommand(
		a.following(verb("status", "Follow the rollout until it ends"), settled, func(context.Context, *cluster, string) (request, error) { return request{}, nil }),
		a.following(verb("pause", "Hold this rollout and later ones where they are"), paused, steer(pause)),
		a.following(verb("resume", "Go on after a pause or an abort"), resumed, steer(resume)),
		a.following(verb("abort", "Give the traffic back to the last good revision"), withdrawn, steer(abort)),
		a.following(verb("retry", "Try the newest revision again now, in place of a good pod if need be"), resumed, a.retry),
		a.undo())
	return cmd
}

// steer edits a Service, given how that stands now.
func steer(change func(*v1.Service, summary) error) mutation {
	return func(ctx context.Context, c *cluster, name string) (request, error) {
		_, now, err := c.summary(ctx, name)
		if err != nil {
			return request{}, err
		}
		return request{}, c.edit(ctx, name, func(s *v1.Service) error { return change(s, now) })
	}
}

func pause(s *v1.Service, _ summary) error {
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, serving.PauseRolloutAnnotation, "true")
	return nil
}

func resume(s *v1.Service, _ summary) error {
	s.Annotations = kmap.ExcludeKeys(s.Annotations, serving.PauseRolloutAnnotation, serving.AbortRolloutAnnotation)
	return nil
}

func (a *app) retry(ctx context.Context, c *cluster, name string) (asked request, err error) {
	_, now, err := c.summary(ctx, name)
	if err != nil {
		return asked, err
	}
	if now.Ready.Status == corev1.ConditionTrue {
		return asked, a.retryUpgrades(ctx, c, name)
	}
	err = c.edit(ctx, name, func(s *v1.Service) error {
		delete(s.Annotations, serving.AbortRolloutAnnotation)
		asked = askForRetry(s)
		return nil
	})
	return asked, err
}

// retryUpgrades asks for another attempt at a ready Service's sidecar upgrades that have been set aside.
func (a *app) retryUpgrades(ctx context.Context, c *cluster, name string) error {
	list, err := c.ebb.ServingV1().Revisions(c.namespace).List(ctx, metav1.ListOptions{LabelSelector: serving.ServiceLabel + "=" + name})
	if err != nil {
		return err
	}
	var waiting []string
	for i := range list.Items {
		if current := list.Items[i].Status.GetCondition(v1.RevisionConditionPodsCurrent); current != nil && current.Reason != v1.ReasonWaitingForTurn {
			waiting = append(waiting, list.Items[i].Name)
		}
	}
	if len(waiting) == 0 {
		a.notice(name + " is ready, so there is nothing to try again.")
		return nil
	}
	a.notice(fmt.Sprintf("Trying the sidecar upgrade of %s again. The Revision's condition PodsCurrent shows how that goes.", strings.Join(waiting, ", ")))
	return c.edit(ctx, name, func(s *v1.Service) error {
		askForRetry(s)
		return nil
	})
}

func askForRetry(s *v1.Service) request {
	value := time.Now().UTC().Format(time.RFC3339Nano)
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, serving.RetryRolloutAnnotation, value)
	return request{retry: value}
}

// retemplate edits a Service's template. If that leaves the template of a revision that
// has failed, there may be no new revision, so it asks for another attempt at that one.
func (a *app) retemplate(ctx context.Context, c *cluster, name string, change func(*v1.Service)) (asked request, err error) {
	now, err := c.diagnosed(ctx, name)
	if err != nil {
		return asked, err
	}
	err = c.edit(ctx, name, func(s *v1.Service) error {
		before := s.Spec.Template.DeepCopy()
		change(s)
		switch asked = (request{}); {
		case !before.EqualButForScaling(&s.Spec.Template):
			asked.replaces = now.Revision
		case now.aborted() && s.Annotations[serving.AbortRolloutAnnotation] != "":
			return exitf(Failed, "this is the template of %s, whose rollout was aborted, so nothing is deployed; \"ebb rollout retry %s\" tries it again", now.Revision, name)
		case !now.refused && (now.setAside() || now.templateFailed && now.failed()):
			asked = askForRetry(s)
		}
		return nil
	})
	if err == nil && asked.retry != "" {
		a.notice(fmt.Sprintf("This is the template of %s, which has failed before. Trying it again.", now.Revision))
	}
	return asked, err
}

func abort(s *v1.Service, now summary) error {
	if now.Rollout == nil || now.in(planner.Complete) || now.in(planner.Draining) {
		return exitf(Failed, "no rollout of %s can be aborted; \"ebb rollout undo %[1]s\" returns to the previous revision", s.Name)
	}
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, serving.AbortRolloutAnnotation, now.Rollout.Revision)
	return nil
}

func (a *app) undo() *cobra.Command {
	var to string
	cmd := &cobra.Command{Use: "undo NAME", Short: "Roll out the previous revision's template again"}
	cmd.Flags().StringVar(&to, "to-revision", "", "The revision to return to")
	return a.following(cmd, resumed, func(ctx context.Context, c *cluster, name string) (request, error) {
		rev, err := c.previous(ctx, name, to)
		if err != nil {
			return request{}, err
		}
		a.progress("Returning to the template of " + rev.Name + ".")
		return a.retemplate(ctx, c, name, func(s *v1.Service) {
			if rev.Name != s.Status.LatestCreatedRevisionName || s.Status.ObservedGeneration != s.Generation {
				s.Spec.Template = templateOf(rev)
			}
			_ = resume(s, summary{}) // It cannot fail.
		})
	})
}

// previous is what the latest rollout started from. Without staging, it is the newest ready revision but one.
func (c *cluster) previous(ctx context.Context, service, chosen string) (*v1.Revision, error) {
	s, err := c.service(ctx, service)
	if err != nil {
		return nil, err
	}
	if ro, err := c.ebb.ServingV1().RolloutOrchestrators(c.namespace).Get(ctx, service, metav1.GetOptions{}); chosen == "" && err == nil && len(ro.Spec.InitialRevisions) > 0 {
		chosen = ro.Spec.InitialRevisions[0].RevisionName
	}
	if chosen != "" {
		return c.revisionOf(ctx, service, chosen)
	}
	list, err := c.ebb.ServingV1().Revisions(c.namespace).List(ctx, metav1.ListOptions{LabelSelector: serving.ServiceLabel + "=" + service})
	if err != nil {
		return nil, err
	}
	var found *v1.Revision
	for i := range list.Items {
		if rev := &list.Items[i]; rev.IsReady() && rev.Name != s.Status.LatestCreatedRevisionName && (found == nil || rev.ConfigurationGeneration() > found.ConfigurationGeneration()) {
			found = rev
		}
	}
	if found == nil {
		return nil, exitf(Failed, "%s has no earlier revision that was ready", service)
	}
	return found, nil
}

// templateOf fixes the images to the digests that the revision ran, as a tag may have moved since.
func templateOf(rev *v1.Revision) v1.RevisionTemplateSpec {
	t := v1.RevisionTemplateSpec{Spec: *rev.Spec.DeepCopy()}
	t.Labels, t.Annotations = kmap.Filter(rev.Labels, serving.IsRecordedKey), kmap.Filter(rev.Annotations, serving.IsRecordedKey)
	pin := func(containers []corev1.Container, statuses []v1.ContainerStatus) {
		for i := range containers {
			for _, status := range statuses {
				if status.Name == containers[i].Name && status.ImageDigest != "" {
					containers[i].Image = status.ImageDigest
				}
			}
		}
	}
	pin(t.Spec.Containers, rev.Status.ContainerStatuses)
	pin(t.Spec.InitContainers, rev.Status.InitContainerStatuses)
	return t
}
