package cluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

const (
	// watchLag is how long a healthy watch may trail the leader's.
	watchLag = 100 * time.Millisecond
	// maxAwait lets the API server's eleven tries of a call end within its default 10 s.
	maxAwait = 500 * time.Millisecond
)

var errBehind = errors.New("this replica of attestgate has older policies than the leader, and cannot read the new ones from the API server")

// state is what was last published. Unlike its snapshot, it is replaced when only a status or a version changes.
type state struct {
	snapshot  *Snapshot
	stored    []Stored
	positions []position // one for each mirror
	replaced  chan struct{}
}

// position is how far a mirror has come. The version orders two that differ. The content
// shows that two are the same, which those that listed at different times cannot tell from it.
type position struct{ content, version string }

func positionOf(sorted []Stored, version string) position {
	var revisions strings.Builder
	for _, stored := range sorted {
		revisions.WriteString(stored.revision)
	}
	return position{Fingerprint("%s", &revisions), version}
}

// Fingerprint returns a hash of some formatted values, as a DNS label.
func Fingerprint(format string, values ...any) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, format, values...)))
}

func (s *state) stamp() string {
	var parts []string
	for _, p := range s.positions {
		parts = append(parts, p.content+"-"+p.version)
	}
	return strings.Join(parts, "/")
}

// covers reports whether each mirror holds what a stamp says, or something later.
func (s *state) covers(stamp string) bool {
	for _, own := range s.positions {
		if stamp == "" {
			break // from a leader that follows fewer exceptions
		}
		var part string
		part, stamp, _ = strings.Cut(stamp, "/")
		if content, version, _ := strings.Cut(part, "-"); content != own.content {
			if order, err := resourceversion.CompareResourceVersion(own.version, version); err != nil || order < 0 {
				return false
			}
		}
	}
	return true
}

// Await returns nil once [Policies.Current] is no older than the snapshot, of any replica, that
// had the stamp. Only a replica that has missed a change needs the API server for that.
func (p *Policies) Await(ctx context.Context, stamp string) error {
	current := p.state.Load()
	if current.covers(stamp) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxAwait)
	defer cancel()
	for lagging := time.After(watchLag); !current.covers(stamp); current = p.state.Load() {
		select {
		case <-current.replaced:
		case <-lagging:
			p.relists.Do(func() {
				for _, mirror := range p.mirrors {
					mirror.relist()
				}
			})
		case <-ctx.Done():
			return errBehind
		}
	}
	return nil
}
