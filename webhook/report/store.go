package report

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/webhook/cluster"
	"github.com/attestgate/attestgate/webhook/internal/work"
)

// maxReportBytes keeps a report's entries, roughly measured, within what etcd stores.
const maxReportBytes = 768 << 10

var (
	policyReports        = schema.GroupVersionResource{Group: "wgpolicyk8s.io", Version: "v1alpha2", Resource: "policyreports"}
	clusterPolicyReports = policyReports.GroupVersion().WithResource("clusterpolicyreports")
)

// store reads and writes reports.
type store struct {
	cluster *cluster.Cluster
	limiter *rate.Limiter
}

func (r *Reporter) newStore() store {
	return store{r.Cluster, rate.NewLimiter(rate.Limit(r.WriteRate), 10)}
}

// stored is a report after a merge. It has no version if there is no report.
type stored struct {
	version string
	entries []wgpolicy.Result
	// added are the entries that it did not have before.
	added []wgpolicy.Result
}

// merge gives an object's report the entries that edit makes of its present ones. It writes only
// on a change, and deletes a report left empty. absent saves the read if there is probably no report.
func (s store) merge(ctx context.Context, owner corev1.ObjectReference, absent bool, edit func([]wgpolicy.Result) []wgpolicy.Result) (after stored, err error) {
	if owner.GroupVersionKind().Group == policyReports.Group {
		return stored{}, nil // each report would get another
	}
	name, client := string(owner.UID), work.At(s.cluster, policyReports, owner.Namespace)
	if client.Kind = "PolicyReport"; owner.Namespace == "" {
		client.GroupVersionResource, client.Kind = clusterPolicyReports, "ClusterPolicyReport"
	}
	raced := func(err error) bool { return work.Raced(err) || work.IsGone(err, name) }
	err = retry.OnError(retry.DefaultRetry, raced, func() (err error) {
		var report *wgpolicy.PolicyReport
		if !absent {
			report, err = work.Get[wgpolicy.PolicyReport](ctx, client, name)
		}
		if absent = false; err == nil {
			after, err = s.rewrite(ctx, client, owner, cmp.Or(report, &wgpolicy.PolicyReport{}), edit)
		}
		return err
	})
	// There is nowhere to write in a namespace that is going or gone, or without the CRDs.
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || apierrors.IsNotFound(err) {
		return stored{}, nil
	}
	return after, err
}

func (s store) rewrite(ctx context.Context, client work.Client, owner corev1.ObjectReference, before *wgpolicy.PolicyReport, edit func([]wgpolicy.Result) []wgpolicy.Result) (stored, error) {
	report := &wgpolicy.PolicyReport{ObjectMeta: before.ObjectMeta, Scope: &owner, Results: fit(edit(slices.Clone(before.Results)))}
	after := stored{version: before.ResourceVersion, entries: report.Results, added: keepTimes(report.Results, before.Results)}
	for _, entry := range report.Results {
		report.Summary.Add(entry.Result)
	}
	if len(after.added) == 0 && report.Summary == before.Summary && len(report.Results) == len(before.Results) && (after.version == "") == (len(report.Results) == 0) {
		return after, nil
	}
	if err := s.limiter.Wait(ctx); err != nil {
		return after, err
	}
	work.Writes.WithLabelValues("report").Inc()
	if len(report.Results) == 0 {
		return stored{}, client.Delete(ctx, before.Name, metav1.Preconditions{ResourceVersion: &before.ResourceVersion})
	}
	report.APIVersion, report.Kind, report.Name = client.GroupVersion().String(), client.Kind, string(owner.UID)
	report.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID}}
	metav1.SetMetaDataLabel(&report.ObjectMeta, work.ManagedBy, work.Manager)
	var reply metav1.PartialObjectMetadata
	err := client.Save(ctx, report, &reply)
	after.version = reply.ResourceVersion
	return after, err
}

// keepTimes gives each entry that was there before its old time, and returns the others.
func keepTimes(entries, before []wgpolicy.Result) (added []wgpolicy.Result) {
	if before == nil {
		return entries
	}
	old := make(map[ruleKey]wgpolicy.Result, len(before))
	for _, entry := range before {
		old[keyOf(entry)] = entry
	}
	for i, entry := range entries {
		if entry.Timestamp = old[keyOf(entry)].Timestamp; reflect.DeepEqual(entry, old[keyOf(entry)]) {
			entries[i] = entry
		} else {
			added = append(added, entry)
		}
	}
	return added
}

// fit sorts entries and keeps the first for each rule. If they are too large, passes and skips go first.
func fit(entries []wgpolicy.Result) []wgpolicy.Result {
	slices.SortStableFunc(entries, func(a, b wgpolicy.Result) int {
		return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Rule, b.Rule))
	})
	entries = slices.CompactFunc(entries, func(a, b wgpolicy.Result) bool { return keyOf(a) == keyOf(b) })
	room := maxReportBytes
	for _, violations := range []bool{true, false} {
		entries = slices.DeleteFunc(entries, func(entry wgpolicy.Result) bool {
			if violates(entry.Result) != violations {
				return false
			}
			room -= 400 + len(entry.Message)
			return room < 0
		})
	}
	return entries
}

func violates(outcome wgpolicy.Outcome) bool {
	return outcome != wgpolicy.Pass && outcome != wgpolicy.Skip
}
