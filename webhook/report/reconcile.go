package report

import (
	"context"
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

// known is what the scanner remembers of a report, so that a scan which changes nothing does not even read it.
type known struct {
	owner      subject
	apiVersion string
	// version is the one last watched, and checked the one last read or written.
	version, checked string
	// scanned is the Sum of the checked version's scan entries, and admitted are the rules of its other entries.
	scanned  string
	admitted []ruleKey
}

func (s *scanner) reportChanged(change work.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	uid := types.UID(change.Name)
	report, ok := s.reports[uid]
	if change.Meta == nil {
		delete(s.reports, uid)
	} else if owners := change.Meta.OwnerReferences; len(owners) == 1 && owners[0].UID == uid {
		kind := schema.FromAPIVersionAndKind(owners[0].APIVersion, owners[0].Kind).GroupKind()
		report.owner = subject{kind, types.NamespacedName{Namespace: change.Namespace, Name: owners[0].Name}, uid}
		report.apiVersion, report.version, ok = owners[0].APIVersion, change.ResourceVersion, true
		s.reports[uid] = report
	}
	if !ok || change.Initial || change.Meta != nil && report.version == report.checked {
		return
	}
	// The event of the scanner's own write may come before the reply to it.
	time.AfterFunc(settleTime, func() {
		if now := s.known(uid); now.version == "" || now.version != now.checked {
			s.queue.Add(report.owner)
		}
	})
}

func (s *scanner) known(uid types.UID) known {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reports[uid]
}

// reconcile brings one object's report up to date.
func (s *scanner) reconcile(ctx context.Context, key subject) error {
	plan, report := s.plan.Load(), s.known(key.uid)
	owner := corev1.ObjectReference{APIVersion: report.apiVersion, Kind: key.kind.Kind, Namespace: key.Namespace, Name: key.Name, UID: key.uid}
	var scanned []wgpolicy.Result
	objects, err := s.objects(ctx, plan.kinds[key.kind], key)
	for _, object := range objects {
		owner.APIVersion = object.GetAPIVersion()
		scanned = append(scanned, s.judge(ctx, plan, object)...)
	}
	absent := report.version == "" && report.checked == ""
	if err != nil || absent && len(scanned) == 0 {
		return err
	}
	exists := len(objects) > 0
	if !exists {
		if exists, err = s.exists(ctx, plan.kinds[key.kind], key, report.apiVersion); err != nil {
			return err
		}
	}
	// The newest policies decide, since admission may already have recorded results of one that the plan lacks.
	admitted := s.rules(s.Policies.Current().Set).admitted
	stale := func(rule ruleKey) bool { return !exists || admitted[rule] == nil }
	if sum := work.Sum(scanned); absent || !exists || report.checked != report.version || report.scanned != sum || slices.ContainsFunc(report.admitted, stale) {
		for i := range scanned {
			scanned[i].Timestamp.Seconds = time.Now().Unix()
		}
		after, err := s.store.merge(ctx, owner, absent, func(entries []wgpolicy.Result) []wgpolicy.Result {
			return append(slices.DeleteFunc(entries, func(entry wgpolicy.Result) bool { return stale(keyOf(entry)) }), scanned...)
		})
		if err != nil {
			return err
		}
		s.remember(key, owner, sum, after, admitted)
	}
	if s.queue.NumRequeues(key) < maxErrorRetries && slices.ContainsFunc(scanned, func(entry wgpolicy.Result) bool { return entry.Result == wgpolicy.Error }) {
		return work.ErrLater
	}
	return nil
}

func (s *scanner) remember(key subject, owner corev1.ObjectReference, sum string, after stored, admitted map[ruleKey]*policy.Rule) {
	for _, entry := range after.added {
		if violates(entry.Result) && !s.events.tell(fromScan, violation{keyOf(entry), owner, entry.Result, entry.Message, false}) {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	report := known{owner: key, apiVersion: owner.APIVersion, version: s.reports[key.uid].version, checked: after.version, scanned: sum}
	for _, entry := range after.entries {
		if rule := admitted[keyOf(entry)]; rule != nil {
			report.admitted = append(report.admitted, keyOf(entry))
		}
	}
	if s.reports[key.uid] = report; after.version == "" {
		delete(s.reports, key.uid)
	}
}

// objects returns the subject in each version that is scanned, from the page in hand if that is still current.
func (s *scanner) objects(ctx context.Context, k *kind, key subject) (objects []*unstructured.Unstructured, err error) {
	var object *unstructured.Unstructured
	if value, ok := s.listed.LoadAndDelete(key); ok {
		listed := value.(listedObject)
		<-listed.window
		object = listed.object
	}
	if k == nil {
		return nil, nil
	}
	for _, resource := range k.scanned {
		if object == nil || object.GroupVersionKind().Version != resource.Version || object.GetResourceVersion() != k.watcher.Get(key.NamespacedName).ResourceVersion {
			if object, err = work.Get(ctx, work.Client(s.Cluster, resource, key.Namespace), key.Name); object == nil || object.GetUID() != key.uid {
				return nil, err
			}
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// exists reports whether the owner of a report is still there. One that the gate may not see is left to the garbage collector.
func (s *scanner) exists(ctx context.Context, k *kind, key subject, apiVersion string) (bool, error) {
	if k != nil && k.watcher.Get(key.NamespacedName).UID == key.uid {
		return true, nil
	}
	resource, unserved := s.Cluster.Kinds.Find(apiVersion, key.kind.Kind)
	if unserved != nil {
		return false, nil
	}
	object, err := s.Cluster.Metadata.Resource(resource.GroupVersionResource).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return apierrors.IsForbidden(err), nil
	}
	return err == nil && object.UID == key.uid, err
}

// judge returns an object's entries, without their times.
func (s *scanner) judge(ctx context.Context, plan *plan, object *unstructured.Unstructured) (entries []wgpolicy.Result) {
	if !s.Judges(ctx, object.Object) {
		return nil
	}
	// Half of the time is kept for writing the error of a rule that stalled.
	ctx, cancel := context.WithTimeout(registry.WithRateLimit(cluster.AllowRecent(ctx), s.registry), time.Minute)
	defer cancel()
	request := policy.NewRequest(cluster.ToObject(object))
	request.Source = policy.Scan
	if resource, err := s.Cluster.Kinds.Find(object.GetAPIVersion(), object.GetKind()); err == nil {
		request.Resource = resource.GroupVersionResource
	}
	for _, result := range s.Engine.Validate(ctx, plan.set, request) {
		entries = append(entries, result.Entry(policy.Scan, time.Unix(0, 0)))
	}
	return entries
}
