package report

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/verify/registry"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// maxErrorRetries is how often an object with an error result is scanned again ahead of the interval, over some minutes.
const maxErrorRetries = 7

// watchedReport is a report's version and owner. It is zero for one that is not named after its only owner.
type watchedReport struct {
	owner               subject
	apiVersion, version string
}

// checkedReport is a report as last read or written, so that a scan which changes nothing does not even read it.
type checkedReport struct {
	// scanned is the Sum of its scan entries, and admitted are the rules of its other entries.
	version, scanned string
	admitted         []ruleKey
}

func keepReport(report *metav1.PartialObjectMetadata, _ watchedReport) watchedReport {
	owners := report.OwnerReferences
	if len(owners) != 1 || string(owners[0].UID) != report.Name {
		return watchedReport{}
	}
	kind := schema.FromAPIVersionAndKind(owners[0].APIVersion, owners[0].Kind).GroupKind()
	return watchedReport{subject{kind, types.NamespacedName{Namespace: report.Namespace, Name: owners[0].Name}, owners[0].UID}, owners[0].APIVersion, report.ResourceVersion}
}

func (s *scanner) reportOf(key subject) (watchedReport, checkedReport) {
	watched, _ := s.reports[key.Namespace != ""].Get(key.Namespace, string(key.uid))
	value, _ := s.checked.Load(key.uid)
	checked, _ := value.(checkedReport)
	return watched, checked
}

// reportChanged queues a report that someone else wrote or deleted.
func (s *scanner) reportChanged(_ types.NamespacedName, before, after watchedReport) {
	if s.plan.Load().set == nil {
		return // the first plan leads to every report
	}
	owner := cmp.Or(after, before).owner
	if after.version == "" {
		s.checked.Delete(owner.uid)
	}
	// The event of the scanner's own write may come before the reply to it.
	time.AfterFunc(settleTime, func() {
		if watched, checked := s.reportOf(owner); watched.version == "" || watched.version != checked.version {
			s.queue.Add(owner)
		}
	})
}

// reconcile brings one object's report up to date.
func (s *scanner) reconcile(ctx context.Context, key subject) error {
	plan := s.plan.Load()
	watched, checked := s.reportOf(key)
	owner := corev1.ObjectReference{APIVersion: watched.apiVersion, Kind: key.kind.Kind, Namespace: key.Namespace, Name: key.Name, UID: key.uid}
	var scanned []wgpolicy.Result
	exists, err := s.visit(ctx, plan, key, func(resource cluster.Resource, object policy.Object) {
		owner.APIVersion = resource.GroupVersion().String()
		results := s.judge(ctx, plan.set, resource, object)
		scanned = slices.Grow(scanned, len(results))
		for _, result := range results {
			scanned = append(scanned, result.Entry(policy.Scan, time.Unix(0, 0))) // the time is no part of the Sum
		}
	})
	absent := watched.version == "" && checked.version == ""
	if err != nil || absent && len(scanned) == 0 {
		return err
	}
	if !exists {
		if exists, err = s.exists(ctx, plan.kinds[key.kind], key, owner); err != nil {
			return err
		}
	}
	// The newest policies decide, since admission may already have recorded results of one that the plan lacks.
	admitted := s.rules(s.Policies.Current().Set).admitted
	stale := func(rule ruleKey) bool { return !exists || admitted[rule] == nil }
	if sum := work.Sum(scanned); !exists || checked.version != watched.version || checked.scanned != sum || slices.ContainsFunc(checked.admitted, stale) {
		for i := range scanned {
			scanned[i].Timestamp.Seconds = time.Now().Unix()
		}
		after, err := s.store.merge(ctx, owner, absent, func(entries []wgpolicy.Result) []wgpolicy.Result {
			return append(slices.DeleteFunc(entries, func(entry wgpolicy.Result) bool { return stale(keyOf(entry)) }), scanned...)
		})
		if err != nil {
			return err
		}
		s.remember(owner, sum, after, admitted)
	}
	if s.queue.NumRequeues(key) < maxErrorRetries && slices.ContainsFunc(scanned, func(entry wgpolicy.Result) bool { return entry.Result == wgpolicy.Error }) {
		return work.ErrLater
	}
	return nil
}

func (s *scanner) remember(owner corev1.ObjectReference, sum string, after stored, admitted map[ruleKey]*policy.Rule) {
	for _, entry := range after.added {
		if violates(entry.Result) && !s.events.tell(fromScan, violation{keyOf(entry), owner, entry.Result, entry.Message, false}) {
			break
		}
	}
	checked := checkedReport{version: after.version, scanned: sum}
	for _, entry := range after.entries {
		if admitted[keyOf(entry)] != nil {
			checked.admitted = append(checked.admitted, keyOf(entry))
		}
	}
	if s.checked.Store(owner.UID, checked); after.version == "" {
		s.checked.Delete(owner.UID)
	}
}

// visit calls do with the subject in each version that is scanned, from the page in hand if that is still current.
func (s *scanner) visit(ctx context.Context, plan *plan, key subject, do func(cluster.Resource, policy.Object)) (found bool, err error) {
	value, listed := s.listed.LoadAndDelete(key)
	if listed {
		<-s.window
	}
	k := plan.kinds[key.kind]
	if k == nil {
		return false, nil
	}
	object, _ := value.(policy.Object)
	watched, _ := k.objects.Get(key.Namespace, key.Name)
	for _, resource := range k.scanned {
		if have := (unstructured.Unstructured{Object: object}); have.GetAPIVersion() != resource.GroupVersion().String() || have.GetResourceVersion() != watched.ResourceVersion {
			if object, err = work.In(s.Cluster, resource, key.Namespace).Object(ctx, key.Name, plan.set.ReadsManagedFields()); work.Reference(object).UID != key.uid {
				return found, err
			}
		}
		found = true
		do(resource, object)
	}
	return found, nil
}

// exists reports whether the owner of a report is still there. One that the gate may not see is left to the garbage collector.
func (s *scanner) exists(ctx context.Context, k *kind, key subject, owner corev1.ObjectReference) (bool, error) {
	if k != nil && k.has(key) {
		return true, nil
	}
	var object *metav1.PartialObjectMetadata
	client, err := work.Locate(s.Cluster, owner)
	if err == nil {
		object, err = work.Get[metav1.PartialObjectMetadata](ctx, client, owner.Name)
	}
	if errors.Is(err, work.ErrUnserved) || apierrors.IsForbidden(err) {
		return apierrors.IsForbidden(err), nil
	}
	return object != nil && object.UID == owner.UID, err
}

func (s *scanner) judge(ctx context.Context, set *policy.Set, resource cluster.Resource, object policy.Object) []policy.Result {
	if !s.Judges(ctx, object) {
		return nil
	}
	// Half of the time is kept for writing the error of a rule that stalled.
	ctx, cancel := context.WithTimeout(registry.WithRateLimit(cluster.AllowRecent(ctx), s.registry), time.Minute)
	defer cancel()
	request := policy.NewRequest(object)
	request.Source, request.Resource = policy.Scan, resource.GroupVersionResource
	return s.Engine.Validate(ctx, set, request)
}
