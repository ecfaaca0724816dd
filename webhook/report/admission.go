package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// maxPending bounds the objects whose results wait, and maxVerdicts the requests kept for each.
	maxPending, maxVerdicts = 10_000, 4
	// maxConfirmations span the minute that the API server gives a request, and maxWriteTries about an hour.
	maxConfirmations, maxWriteTries = 8, 20
	flushTime                       = 3 * time.Second
)

// pending is what admission found for an object, oldest first. The API server may still refuse each request.
type pending []*verdict

type verdict struct {
	owner    corev1.ObjectReference
	resource schema.GroupVersionResource
	// content is the Sum of what an update would store. It is empty for a creation, which the UID confirms.
	content string
	entries []wgpolicy.Result
	// judged are the rules whose earlier entries no longer hold.
	judged []ruleKey
	// recheck is an update that changed an image, without its objects. Admission looked only at
	// what changed, so the image rules are run again on the whole object.
	recheck *policy.Request
}

// Observe takes note of an admission. It never blocks.
func (r *Reporter) Observe(a webhook.Admission) {
	request := a.Request
	if a.Phase != webhook.Validate && a.Allowed {
		return
	}
	r.events.admission(a)
	rules := r.rules(a.Set)
	if len(rules.admitted) == 0 || !a.Allowed || request.Object == nil || request.Operation == admissionv1.Connect ||
		request.SubResource != "" && request.Kind != request.ParentKind {
		return
	}
	v, update := &verdict{owner: work.Reference(request.Object), resource: request.Resource}, request.Operation == admissionv1.Update
	if update {
		images := false
		for _, rule := range rules.updating(request.Kind.Kind) {
			if images = images || rule.Type == policy.ImageRule; rule.Type != policy.ImageRule && request.SubResource == "" {
				v.judged = append(v.judged, keyOfRule(rule))
			}
		}
		if images && changesImages(request) {
			v.recheck = new(*request)
			v.recheck.Object, v.recheck.OldObject, v.recheck.SubResource = nil, nil, ""
		}
	}
	for _, result := range a.Results {
		// An image rule skips an update that changes no image, and what it found before still holds.
		if rules.admitted[keyOfRule(result.Rule)] != nil && (!update || result.Rule.Type != policy.ImageRule || result.Status != policy.Skip) {
			v.entries = append(v.entries, result.Entry(policy.Admission, time.Now()))
		}
	}
	if v.owner.UID != "" && (len(v.entries)+len(v.judged) > 0 || v.recheck != nil) {
		if update {
			v.content = work.Sum(work.Content(request.Object))
		}
		r.await(v)
	}
}

func changesImages(request *policy.Request) bool {
	if request.OldObject == nil {
		return true
	}
	old, _ := request.OldObject() // without it, everything is new
	return slices.ContainsFunc(policy.Diff(old, request.Object), func(change jsonpatch.Operation) bool {
		// A removed list item may have held one.
		return !strings.HasPrefix(change.Path, "/metadata") && !strings.HasPrefix(change.Path, "/status") &&
			(change.Operation == "remove" || strings.Contains(strings.ToLower(change.Json()), "image"))
	})
}

func (r *Reporter) await(v *verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.pending[v.owner.UID]
	if waiting == nil && len(r.pending) >= maxPending {
		work.Dropped.WithLabelValues("result").Inc()
		return
	}
	waiting = append(slices.DeleteFunc(waiting, func(old *verdict) bool { return old.content == v.content && old.recheck == nil }), v)
	if len(waiting) > maxVerdicts {
		waiting = slices.Delete(waiting, 1, 2) // the first may be the creation
	}
	r.pending[v.owner.UID] = waiting
	r.admissions.AddAfter(v.owner.UID, settleTime)
}

func (r *Reporter) writeAdmissions(ctx context.Context) {
	reports := r.newStore()
	write := func(ctx context.Context, uid types.UID) error { return r.writePending(ctx, reports, uid) }
	r.admissions.Run(ctx, workers, write)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	r.mu.Lock()
	left := slices.Collect(maps.Keys(r.pending))
	r.mu.Unlock()
	for _, uid := range left {
		_ = write(ctx, uid) // the last chance
	}
}

// writePending records the verdicts on an object, and forgets those that are settled or past hope.
func (r *Reporter) writePending(ctx context.Context, reports store, uid types.UID) error {
	r.mu.Lock()
	verdicts := slices.Clone(r.pending[uid])
	r.mu.Unlock()
	if verdicts == nil {
		return nil
	}
	settled, err := r.record(ctx, reports, verdicts)
	switch tries := r.admissions.NumRequeues(uid); {
	case err != nil && tries < maxWriteTries:
		return err
	case err != nil:
		work.Dropped.WithLabelValues("result").Inc()
		fallthrough
	case tries >= maxConfirmations:
		settled = verdicts
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending[uid] = slices.DeleteFunc(r.pending[uid], func(v *verdict) bool { return slices.Contains(settled, v) }); len(r.pending[uid]) > 0 {
		return work.ErrLater
	}
	delete(r.pending, uid)
	return nil
}

// record writes the verdicts whose requests took effect. That settles them and the ones before.
func (r *Reporter) record(ctx context.Context, reports store, verdicts pending) (settled pending, err error) {
	owner, set := verdicts[0].owner, r.Policies.Current().Set
	live, err := work.At(r.Cluster, verdicts[0].resource, owner.Namespace).Object(ctx, owner.Name, set.ReadsManagedFields())
	var stored pending
	if work.Reference(live).UID == owner.UID {
		content := work.Sum(work.Content(live))
		var recheck *policy.Request
		for i, v := range verdicts {
			if recheck = cmp.Or(v.recheck, recheck); v.content == "" || v.content == content {
				stored, settled = append(stored, v), verdicts[:i+1]
			}
		}
		if recheck != nil {
			stored = append(stored, r.recheckImages(ctx, set, *recheck, live))
		}
	} else if apierrors.IsForbidden(err) {
		// The gate may not look. The garbage collector removes a report whose owner never came.
		stored, settled = verdicts, verdicts
	} else {
		return nil, err
	}
	if stored == nil {
		return nil, nil
	}
	_, err = reports.merge(ctx, owner, false, func(entries []wgpolicy.Result) []wgpolicy.Result {
		for _, v := range stored {
			entries = v.over(entries)
		}
		return entries
	})
	return settled, err
}

// recheckImages judges all of an object's images by the admission-only rules.
func (r *Reporter) recheckImages(ctx context.Context, set *policy.Set, request policy.Request, live policy.Object) *verdict {
	v := &verdict{content: "as stored"}
	request.Object = live
	for _, rule := range r.rules(set).updating(request.Kind.Kind) {
		if rule.Type == policy.ImageRule {
			v.judged = append(v.judged, keyOfRule(rule))
			for _, result := range r.Engine.Validate(ctx, set.Only(rule), &request) {
				v.entries = append(v.entries, result.Entry(policy.Admission, time.Now()))
			}
		}
	}
	return v
}

// over returns entries after the verdict. Of two for one rule, the store keeps the first.
func (v *verdict) over(entries []wgpolicy.Result) []wgpolicy.Result {
	if v.content == "" {
		return append(entries, v.entries...) // another replica may already have recorded an update
	}
	return slices.Concat(v.entries, slices.DeleteFunc(entries, func(entry wgpolicy.Result) bool { return slices.Contains(v.judged, keyOf(entry)) }))
}
