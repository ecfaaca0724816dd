package main

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/attestgate/attestgate/webhook/server"
)

var notEquals = regexp.MustCompile(`!=([^,]*)`)

const kubeconfigUsage = "kubeconfig `file` (default $KUBECONFIG, ~/.kube/config, or the Pod's service account)"

func newServeCommand() *cobra.Command {
	var (
		options    server.Options
		registry   registryFlags
		kubeconfig string
		clientCA   string
		level      slog.Level
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the admission gate",
		Long:  "Run the admission gate. It issues its own certificates, registers the webhooks that\nthe cluster's policies need, and keeps both up to date.",
		Example: `  # Beside an API server on this machine, with a local registry
  attestgate serve --kubeconfig K --listen 127.0.0.1:9443 --webhook-url https://127.0.0.1:9443 \
    --allow-network 127.0.0.0/8 --allow-http-registry`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			logger := slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			slog.SetDefault(logger)
			klog.SetSlogLogger(logger)
			log.SetLogger(logr.FromSlogHandler(logger.Handler()))
			if options.Verify, err = registry.options(); err != nil {
				return err
			}
			if options.ClientCAs, err = readCAs("--client-ca", clientCA, nil); err != nil {
				return err
			}
			if options.Config, err = loadKubeContext(kubeconfig, ""); err != nil {
				return err
			}
			if options.WebhookURL == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" && !cmd.Flags().Changed("service") {
				// Webhooks that lead nowhere would refuse all that the policies match.
				return errors.New("outside a cluster, --webhook-url must say where the API server can reach this process")
			}
			if options.MetricsOptional = !cmd.Flags().Changed("metrics-listen"); options.MetricsOptional {
				host, _, _ := net.SplitHostPort(options.Listen)
				options.MetricsListen = net.JoinHostPort(host, "8000")
			}
			if options.PprofListen == "" {
				runtime.MemProfileRate = 0 // nobody can read the samples
			}
			return server.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", kubeconfigUsage)
	flags.StringVar(&options.Namespace, "namespace", "attestgate", "the gate's own `namespace`, which it never judges")
	flags.StringVar(&options.Listen, "listen", ":9443", "`address` of the webhook")
	flags.StringVar(&options.WebhookURL, "webhook-url", "", "`URL` at which the API server reaches the gate, instead of a Service")
	flags.StringVar(&options.Service, "service", "attestgate", "`name` of the Service whose port 443 leads to the gate")
	flags.StringVar(&options.Owner, "owner-cluster-role", "", "`name` of a ClusterRole whose deletion also deletes the webhook configurations and the certificates")
	flags.StringVar(&options.CertificateDir, "certificate-dir", "", "`folder` with tls.crt, tls.key and ca.crt, instead of issuing certificates")
	flags.DurationVar(&options.CertificateLifetime, "certificate-lifetime", 90*24*time.Hour, "lifetime of the serving certificates that the gate issues")
	flags.StringVar(&clientCA, "client-ca", "", "PEM `file` of the CAs of the API server's client certificate (default: anyone may call)")
	flags.StringSliceVar(&options.ClientNames, "client-name", nil, "common `name` that the client certificate may have")
	flags.StringSliceVar(&options.ExcludedNamespaces, "exclude-namespace", []string{"kube-system"}, "`namespace` that is never judged; replaces the default")
	flags.Func("namespace-selector", "judge only the objects in namespaces that this label `selector` picks (default all)", func(text string) (err error) {
		// The parser has no != in this form, and kubectl users write it.
		options.NamespaceSelector, err = metav1.ParseToLabelSelector(notEquals.ReplaceAllString(text, " notin ($1)"))
		return err
	})
	flags.StringSliceVar(&options.ExceptionNamespaces, "exception-namespace", nil, "`namespace` whose PolicyExceptions count, or * for all (default none)")
	flags.BoolVar(&options.AdmissionOnly, "admission-only", false, "write no status, report or generated object, as while Kyverno still runs")
	flags.BoolVar(&options.PinPodsOnly, "pin-pods-only", false, "verify controllers but leave them as submitted, so that GitOps tools see no drift")
	flags.StringSliceVar(&options.PullSecrets, "image-pull-secrets", nil, "`names` of pull Secrets in the gate's namespace, for every ClusterPolicy")
	flags.DurationVar(&options.ShutdownDelay, "shutdown-delay", 5*time.Second, "keep taking requests this long after being told to stop")
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "`address` of metrics and health, or \"\" for none (default port 8000 of --listen's host)")
	flags.StringVar(&options.PprofListen, "pprof-listen", "", "`address` of Go's profiler (default none)")
	flags.StringVar(&options.OTLPEndpoint, "otlp-endpoint", "", "`URL` of an OTLP/gRPC collector to send traces to (default none)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "`level` of the log: debug, info, warn or error")
	flags.DurationVar(&options.ScanInterval, "scan-interval", time.Hour, "time between passes over objects and generated objects that did not change")
	flags.Float64Var(&options.RegistryRate, "scan-registry-rate", 10, "`requests` a second that scans may send to registries")
	flags.Float64Var(&options.ReportRate, "report-rate", 200, "`writes` a second of reports, for scans and again for each replica's admissions")
	registry.registerServe(flags)
	return cmd
}
