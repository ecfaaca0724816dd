package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/offline"
	"github.com/attestgate/attestgate/policy/suite"
)

type testCommand struct {
	offlineFlags
	fileName, selector string
	strict, failOnly   bool
}

func newTestCommand() *cobra.Command {
	var t testCommand
	cmd := &cobra.Command{
		Use:   "test DIR...",
		Short: "Check that policies give the results that kyverno-test.yaml files expect",
		Example: `  # Run every test below this folder
  attestgate test .

  # Also fail a rule that no test violates, and report to CI
  attestgate test policies --strict --output-format junit > junit.xml

  # Run some checks, at a fixed time
  attestgate test . -t "policy=app-expiry, resource=expired" --now 2030-01-01T00:00:00Z`,
		Args: cobra.MinimumNArgs(1),
		RunE: t.run,
	}
	t.register(cmd, "o", "json", "yaml", "markdown", "junit")
	flags := cmd.Flags()
	flags.StringVarP(&t.fileName, "file-name", "f", suite.FileName, "`name` of the test files")
	flags.StringVarP(&t.selector, "test-case-selector", "t", "", "make only the checks that \"policy=P, rule=R, resource=N\" picks; wildcards work")
	flags.BoolVar(&t.strict, "strict", false, "fail an expected pass from a rule that did not apply, and a rule that no test violates")
	flags.BoolVar(&t.failOnly, "fail-only", false, "list only the checks that fail")
	flags.Bool("require-tests", true, "")
	_ = flags.MarkHidden("require-tests") // always so
	return cmd
}

func (t *testCommand) run(cmd *cobra.Command, args []string) error {
	now, err := t.start()
	selector, selectorErr := suite.ParseSelector(t.selector)
	if err := cmp.Or(err, selectorErr); err != nil {
		return err
	}
	folders, remove, err := t.checkOut(cmd.Context(), args, offline.IsURL)
	defer remove()
	if err != nil {
		return err
	}
	files, err := suite.Find(t.fileName, folders...)
	if len(files) == 0 {
		return cmp.Or(err, fmt.Errorf("no %s found in %s", t.fileName, offline.Shown(args...)))
	}
	step, end := newProgress(cmd.ErrOrStderr(), len(files), "test files")
	reports := suite.Run(cmd.Context(), files, suite.Options{
		Strict: t.strict, Selector: selector, Done: step,
		Engine: func(layouts map[string]string) (policy.Engine, error) { return t.engine(now, layouts) },
	})
	end()
	if err := cmd.Context().Err(); err != nil {
		return err
	}

	out, summary := bufio.NewWriter(cmd.OutOrStdout()), cmd.OutOrStdout()
	if err := cmp.Or(t.write(out, reports, newPalette(summary, t.plain)), out.Flush()); err != nil {
		return err
	}
	if t.format != "" {
		summary = cmd.ErrOrStderr()
	}
	return t.summarize(summary, reports)
}

func (t *testCommand) summarize(w io.Writer, reports []suite.Report) error {
	results, noted := map[string]int{}, 0
	for _, report := range reports {
		if report.Err != nil && t.format != "" {
			fmt.Fprint(w, indented("Error: ", report.Err.Error()))
		}
		for _, check := range report.Checks {
			if results[check.Result]++; check.Noted {
				noted++
			}
		}
	}
	fmt.Fprintf(w, "Test Summary: %d tests passed and %d tests failed\n", results[suite.Pass], results[suite.Fail])
	if noted > 0 {
		fmt.Fprintf(w, "%d of those that passed tested nothing; --strict fails them\n", noted)
	}
	if results[suite.Fail] > 0 {
		return &exitError{code: 1}
	} else if len(results) == 0 {
		return errors.New("--test-case-selector picks no check")
	}
	return nil
}
