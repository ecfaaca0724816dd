package report

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

const (
	// maxPending bounds the objects whose results wait, and maxVerdicts the requests kept for each.
	maxPending, maxVerdicts = 10_000, 4
	// settleTime lets a request reach storage, and a burst of them become one write.
	settleTime = 250 * time.Millisecond
	// maxConfirmations span the minute that the API server gives a request, and maxWriteTries about an hour.
	maxConfirmations, maxWriteTries = 8, 20
	flushTime                       = 3 * time.Second
)

// pending is what admission found for an object. The API server may still refuse each request.
type pending struct {
	owner    corev1.ObjectReference
	resource cluster.Resource
	verdicts []*verdict
}

type verdict struct {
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
	v := &verdict{}
	isImageRule := func(key ruleKey) bool { return rules.admitted[key].Type == policy.ImageRule }
	update := request.Operation == admissionv1.Update
	if update {
		v.judged = slices.Concat(rules.onUpdate[request.Kind.Kind], rules.onUpdate["*"])
		if slices.ContainsFunc(v.judged, isImageRule) && changesImages(request) {
			v.recheck = new(*request)
			v.recheck.Object, v.recheck.OldObject, v.recheck.SubResource = nil, nil, ""
		}
		v.judged = slices.DeleteFunc(v.judged, func(key ruleKey) bool { return isImageRule(key) || request.SubResource != "" })
	}
	for _, result := range a.Results {
		if key := (ruleKey{result.Rule.Policy.Key(), result.Rule.Name}); rules.admitted[key] != nil && (!update || !isImageRule(key) || result.Status != policy.Skip) {
			v.entries = append(v.entries, result.Entry(policy.Admission, time.Now()))
		}
	}
	if owner := work.Reference(request.Object); owner.UID != "" && (len(v.entries)+len(v.judged) > 0 || v.recheck != nil) {
		if update {
			v.content = work.Sum(work.Content(request.Object))
		}
		r.await(owner, cluster.Resource{GroupVersionResource: request.Resource, Namespaced: owner.Namespace != ""}, v)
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

func (r *Reporter) await(owner corev1.ObjectReference, resource cluster.Resource, v *verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.pending[owner.UID]
	if p == nil {
		if len(r.pending) >= maxPending {
			work.Dropped.WithLabelValues("result").Inc()
			return
		}
		p = &pending{owner: owner, resource: resource}
		r.pending[owner.UID] = p
	}
	p.verdicts = append(slices.DeleteFunc(p.verdicts, func(old *verdict) bool { return old.content == v.content && old.recheck == nil }), v)
	if len(p.verdicts) > maxVerdicts {
		p.verdicts = slices.Delete(p.verdicts, 1, 2) // the first may be the creation
	}
	r.admissions().AddAfter(owner.UID, settleTime)
}

func (r *Reporter) writeAdmissions(ctx context.Context, queue *work.Queue[types.UID]) {
	reports := r.newStore()
	queue.Run(ctx, 4, func(ctx context.Context, uid types.UID) error {
		return r.writePending(ctx, reports, uid, queue.NumRequeues(uid))
	})
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
	defer cancel()
	r.mu.Lock()
	var left []types.UID
	for uid := range r.pending {
		left = append(left, uid)
	}
	r.mu.Unlock()
	for _, uid := range left {
		_ = r.writePending(ctx, reports, uid, 0) // the last chance
	}
}

// writePending records the verdicts on an object whose requests took effect.
func (r *Reporter) writePending(ctx context.Context, reports store, uid types.UID, tries int) error {
	r.mu.Lock()
	p := r.pending[uid]
	if p == nil {
		r.mu.Unlock()
		return nil
	}
	verdicts := slices.Clone(p.verdicts)
	r.mu.Unlock()

	live, err := work.Get(ctx, work.Client(r.Cluster, p.resource, p.owner.Namespace), p.owner.Name)
	var stored []*verdict
	settled := 0
	if live != nil && live.GetUID() == uid {
		content := work.Sum(work.Content(live.Object))
		var recheck *policy.Request
		for i, v := range verdicts {
			if recheck = cmp.Or(v.recheck, recheck); v.content == "" || v.content == content {
				stored, settled = append(stored, v), i+1
			}
		}
		if recheck != nil {
			stored = append(stored, r.recheckImages(ctx, *recheck, live))
		}
	} else if apierrors.IsForbidden(err) {
		// The gate may not look. The garbage collector removes a report whose owner never came.
		stored, settled, err = verdicts, len(verdicts), nil
	}
	if stored != nil {
		_, err = reports.merge(ctx, p.owner, false, func(entries []wgpolicy.Result) []wgpolicy.Result {
			for _, v := range stored {
				entries = v.over(entries)
			}
			return entries
		})
	}
	switch {
	case err != nil && tries < maxWriteTries:
		return err
	case err != nil:
		work.Dropped.WithLabelValues("result").Inc()
		fallthrough
	case tries >= maxConfirmations:
		settled = len(verdicts)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.verdicts = slices.DeleteFunc(p.verdicts, func(v *verdict) bool { return slices.Contains(verdicts[:settled], v) }); len(p.verdicts) > 0 {
		return work.ErrLater
	}
	delete(r.pending, uid)
	return nil
}

// recheckImages judges all of an object's images by the admission-only rules.
func (r *Reporter) recheckImages(ctx context.Context, request policy.Request, live *unstructured.Unstructured) *verdict {
	v, set := &verdict{content: string(live.GetUID())}, r.Policies.Current().Set
	rules := r.rules(set)
	request.Object = cluster.ToObject(live)
	for _, key := range slices.Concat(rules.onUpdate[request.Kind.Kind], rules.onUpdate["*"]) {
		if rule := rules.admitted[key]; rule.Type == policy.ImageRule {
			v.judged = append(v.judged, key)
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
