package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/policy/api/wgpolicy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/webhook/cluster"
)

type applyCommand struct {
	offlineFlags
	resources, exceptions, targets, parameters, variables []string
	valuesFile, userInfo, contextFile, crdPath, output    string
	exceptionsInResources, exceptionsInPolicies           bool

	cluster                            bool
	kubeconfig, kubeContext, namespace string

	report, table, pipe, makeExceptions, auditWarn, warnNoPass bool
	warnExitCode                                               int
	exceptionTTL                                               time.Duration

	// afterResource holds the index of the argument that follows each --resource.
	afterResource []int

	run      offline.Run
	outcomes []offline.Outcome
	summary  wgpolicy.Summary
	// unjudged are the exceptions among the resources, which the output must not lose.
	unjudged []*offline.Document
}

// applyAliases maps Kyverno's second names for a flag to the first.
var applyAliases = map[string]string{
	"resources": "resource", "exceptions": "exception", "target-resources": "target-resource",
	"exceptions-with-resources": "exceptions-within-resources", "crd-paths": "crd-path",
}

func newApplyCommand() *cobra.Command {
	var a applyCommand
	cmd := &cobra.Command{
		Use:   "apply POLICY... --resource RESOURCE",
		Short: "Show what policies make of manifests, or of a cluster's objects",
		Long: `Show what policies make of manifests, or of a cluster's objects. Nothing in a cluster is changed.
Each path is a file, a folder, a URL, or - for standard input.
The exit code is 1 if a rule fails or gives an error.`,
		Example: `  attestgate apply policies/ --resource deploy/
  kustomize build overlays/prod | attestgate apply policies/ --resource -

  # Annotate a pull request
  attestgate apply policies/ -r deploy/ --output-format sarif > results.sarif

  # Preview what a policy would flag before installing it
  attestgate apply new-policy.yaml --cluster --table`,
		Args: cobra.MinimumNArgs(1),
		RunE: a.apply,
	}
	a.register(cmd, "", "yaml", "json", "sarif")
	flags := cmd.Flags()
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(applyAliases[name], name))
	})
	flags.StringSliceVarP(&a.resources, "resource", "r", nil, "`path` of resources; with --cluster, an object's name")
	resource := flags.Lookup("resource")
	resource.DefValue, resource.Value = "", watchedValue{resource.Value, func() { a.afterResource = append(a.afterResource, flags.NArg()) }}
	flags.StringSliceVarP(&a.exceptions, "exception", "e", nil, "`path` of PolicyExceptions")
	flags.BoolVar(&a.exceptionsInResources, "exceptions-within-resources", false, "honour PolicyExceptions found among the resources")
	flags.BoolVar(&a.exceptionsInPolicies, "exceptions-within-policies", false, "honour PolicyExceptions found among the policies")
	flags.StringSliceVar(&a.targets, "target-resource", nil, "`path` of the existing objects that mutate rules target")
	flags.StringSliceVar(&a.parameters, "parameter-resource", nil, "`path` of parameters for CEL policies")
	flags.StringVar(&a.contextFile, "context-file", "", "`path` of further objects that rules may look up")
	flags.StringVar(&a.crdPath, "crd-path", "", "`path` of CRDs, which give a custom kind's scope and plural")
	flags.StringVarP(&a.valuesFile, "values-file", "f", "", "`file` of variables and namespace labels")
	flags.StringSliceVarP(&a.variables, "set", "s", nil, "variable, as `NAME=VALUE`")
	flags.StringVarP(&a.userInfo, "userinfo", "u", "", "`file` that describes the requester")

	flags.BoolVarP(&a.cluster, "cluster", "c", false, "read resources and look-ups from the current cluster")
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "kubeconfig `file` for --cluster")
	flags.StringVar(&a.kubeContext, "context", "", "kubeconfig context `name` for --cluster")
	flags.StringVarP(&a.namespace, "namespace", "n", "", "`name` of the namespace for resources that give none; with --cluster, the only one read")

	flags.BoolVarP(&a.report, "policy-report", "p", false, "print a report, as YAML unless --output-format says otherwise")
	flags.BoolVarP(&a.table, "table", "t", false, "print every result in a table")
	flags.StringVarP(&a.output, "output", "o", "", "write patched and generated objects to this YAML file or folder `path`")
	flags.BoolVarP(&a.pipe, "stdin", "i", false, "print only the objects, to pipe into kubectl; results go to standard error")
	flags.BoolVar(&a.makeExceptions, "generate-exceptions", false, "print a PolicyException for each failure")
	flags.DurationVar(&a.exceptionTTL, "generated-exception-ttl", 720*time.Hour, "lifetime to label those exceptions with, for a cleanup controller; 0 for none")
	flags.BoolVar(&a.auditWarn, "audit-warn", false, "count a failure of an Audit rule as a warning")
	flags.IntVar(&a.warnExitCode, "warn-exit-code", 0, "exit `code` for warnings without failures")
	flags.BoolVar(&a.warnNoPass, "warn-no-pass", false, "use --warn-exit-code also if nothing passed")

	// Kyverno's tuning flags are accepted so that scripts run unchanged.
	tuning := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, name := range []string{"cluster-wide-resources", "continue-on-error", "continue-on-fail", "show-performance"} {
		tuning.Bool(name, false, "")
	}
	tuning.Int("batch-size", 0, "")
	tuning.Int("concurrent", 0, "")
	tuning.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(tuning)
	return cmd
}

func (a *applyCommand) apply(cmd *cobra.Command, policies []string) error {
	ctx := cluster.AllowRecent(cmd.Context())
	now, err := a.start()
	if err := cmp.Or(err, a.checkPaths(policies)); err != nil {
		return err
	}
	bundle, err := a.loadPolicies(ctx, policies)
	if err != nil {
		return err
	}
	if a.run.Engine, err = a.engine(now, nil); err != nil {
		return err
	}
	resources, err := a.loadFiles(ctx, bundle)
	if err == nil && a.cluster {
		resources, err = a.loadCluster(ctx)
	}
	switch {
	case err != nil:
		return err
	case len(resources) == 0 && a.cluster:
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: the cluster has no object that the policies could select")
	case len(resources) == 0:
		exit := &exitError{code: 1, cause: fmt.Errorf("no resource found in %s", offline.Shown(a.resources...))}
		if a.warnNoPass {
			exit.code = cmp.Or(a.warnExitCode, 1)
		}
		return exit
	}

	for _, warning := range append(bundle.Warnings, misspeltKinds(bundle.Policies, resources)...) {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", printable(warning))
	}
	var end func()
	a.run.Done, end = newProgress(cmd.ErrOrStderr(), len(resources), "resources")
	a.outcomes, err = a.run.Evaluate(ctx, resources)
	if end(); err != nil {
		return err
	}
	a.tally()
	switch total, err := a.summary, a.write(cmd, now()); {
	case err != nil:
		return err
	case total.Fail+total.Error > 0:
		return &exitError{code: 1}
	case a.warnExitCode != 0 && (total.Warn > 0 || a.warnNoPass && total.Pass == 0):
		return &exitError{code: a.warnExitCode}
	}
	return nil
}

func (a *applyCommand) checkPaths(policies []string) error {
	all := slices.Concat(policies, a.resources, a.exceptions, a.targets, a.parameters, []string{a.valuesFile, a.userInfo, a.contextFile, a.crdPath})
	switch {
	case len(a.resources) == 0 && !a.cluster:
		return errors.New("give resources with --resource PATH (- for standard input), or --cluster")
	case len(slices.DeleteFunc(all, func(path string) bool { return path != "-" })) > 1:
		return errors.New("only one path can be - (standard input)")
	}
	return nil
}

func (a *applyCommand) loadPolicies(ctx context.Context, paths []string) (*offline.Bundle, error) {
	paths, remove, err := a.checkOut(ctx, paths, func(path string) bool {
		return a.gitBranch != "" && offline.IsURL(path) && !offline.IsManifest(path)
	})
	defer remove()
	if err != nil {
		return nil, err
	}
	bundle, err := offline.LoadPoliciesIn(ctx, a.namespace, paths...)
	if err != nil {
		return nil, err
	}
	return bundle, strayResource(bundle, paths, a.afterResource)
}

// loadFiles fills in the run's policies, exceptions and cluster of files, and returns the resources.
func (a *applyCommand) loadFiles(ctx context.Context, bundle *offline.Bundle) (resources []*offline.Document, err error) {
	if !a.cluster {
		resources, err = offline.ReadObjects(ctx, a.resources...)
	}
	exceptions, exceptionsErr := offline.ReadObjects(ctx, a.exceptions...)
	lookups, lookupsErr := offline.ReadContext(ctx, slices.Concat(a.parameters, a.targets, nonEmpty(a.contextFile, a.crdPath))...)
	if err := errors.Join(err, exceptionsErr, lookupsErr); err != nil {
		return nil, err
	} else if len(a.exceptions) > 0 && !slices.ContainsFunc(exceptions, offline.IsException) {
		return nil, fmt.Errorf("no PolicyException found in %s", offline.Shown(a.exceptions...))
	}
	if a.exceptionsInPolicies {
		exceptions = append(exceptions, bundle.Others...)
	}
	if a.exceptionsInResources {
		a.unjudged = slices.DeleteFunc(slices.Clone(resources), func(d *offline.Document) bool { return !offline.IsException(d) })
		exceptions, resources = append(exceptions, a.unjudged...), slices.DeleteFunc(resources, offline.IsException)
	}
	files := offline.NewCluster(bundle.Others, resources, lookups)
	files.Namespace, files.Service, files.Values.Overrides = a.namespace, cluster.NewServices(nil).Call, map[string]any{}
	for _, variable := range a.variables {
		name, value, ok := strings.Cut(variable, "=")
		if !ok {
			return nil, fmt.Errorf("--set %q is not NAME=VALUE", variable)
		}
		files.Values.Overrides[strings.TrimSpace(name)] = value
	}
	a.run.Cluster, a.run.Policies = files, bundle.Policies
	a.run.Exceptions, err = offline.CompileExceptions(exceptions)
	return resources, errors.Join(err,
		offline.ReadInto(ctx, &files.Values, nonEmpty(a.valuesFile)...), offline.ReadInto(ctx, &files.User, nonEmpty(a.userInfo)...))
}

func nonEmpty(texts ...string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}
