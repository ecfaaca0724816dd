package registry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"
)

// ErrFenced is the cause of a connection that a [Fence] refused.
var ErrFenced = errors.New("the address is loopback, link-local or cloud metadata (see --allow-network)")

// metadataNetworks are the cloud metadata services outside the link-local ranges.
var metadataNetworks = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),          // reaches this host on Linux
	netip.MustParsePrefix("100.100.100.200/32"), // Alibaba Cloud
	netip.MustParsePrefix("168.63.129.16/32"),   // Azure
	netip.MustParsePrefix("192.0.0.192/32"),     // Oracle Cloud
	netip.MustParsePrefix("fd00:ec2::/32"),      // AWS
	netip.MustParsePrefix("fd20:ce::254/128"),   // Google Cloud
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Fence keeps connections away from loopback, link-local and cloud metadata
// addresses, judging the resolved address at connect time. The zero value allows
// none of them; a nil *Fence allows everything.
type Fence struct {
	allowed []netip.Prefix
}

// NewFence returns a fence with openings for the given CIDR ranges.
func NewFence(allow ...string) (*Fence, error) {
	f := &Fence{}
	for _, cidr := range allow {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, fmt.Errorf("allowed network %q is not a CIDR range such as 127.0.0.0/8", cidr)
		}
		f.allowed = append(f.allowed, prefix)
	}
	return f, nil
}

// DialContext is a [net.Dialer.DialContext] that fails with [ErrFenced] before it
// sends anything to a fenced address.
func (f *Fence) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 10 * time.Second, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return f.check(target.Addr())
	}}
	return dialer.DialContext(ctx, network, address)
}

// Transport returns a new HTTP transport inside the fence that honours the proxy variables.
func (f *Fence) Transport() *http.Transport {
	return &http.Transport{
		Proxy:                  f.proxy,
		DialContext:            f.DialContext,
		ForceAttemptHTTP2:      true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    128,
		IdleConnTimeout:        90 * time.Second,
		TLSHandshakeTimeout:    10 * time.Second,
		MaxResponseHeaderBytes: 64 << 10,
		// All requests to a host share one HTTP/2 connection. Without pings, one that a
		// gateway has dropped in silence stays in use until TCP gives up, minutes later.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second},
	}
}

// proxy judges the target of a proxied request, since the dialer sees only the proxy.
func (f *Fence) proxy(req *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(req)
	if proxy == nil {
		return nil, err
	}
	return proxy, f.CheckHost(req.Context(), req.URL.Hostname())
}

// CheckHost judges what a name resolves to now, for a connection that another party
// dials. A name that does not resolve here, as behind a proxy, passes.
func (f *Fence) CheckHost(ctx context.Context, host string) error {
	if f == nil {
		return nil
	}
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, address := range addresses {
		if err := f.check(address); err != nil {
			return err
		}
	}
	return nil
}

func (f *Fence) check(address netip.Addr) error {
	if f == nil {
		return nil
	}
	address = address.Unmap().WithZone("")
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	within := func(network netip.Prefix) bool { return network.Contains(address) }
	fenced := address.IsLoopback() || address.IsUnspecified() || address.IsLinkLocalUnicast() ||
		address.IsMulticast() || slices.ContainsFunc(metadataNetworks, within)
	if fenced && !slices.ContainsFunc(f.allowed, within) {
		return ErrFenced
	}
	return nil
}
