package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/attestgate/attestgate/webhook/server"
)

func backgroundFlags(flags *pflag.FlagSet, options *server.BackgroundOptions) {
	flags.DurationVar(&options.ScanInterval, "scan-interval", time.Hour, "time between passes over objects and generated objects that did not change")
	flags.Float64Var(&options.RegistryRate, "scan-registry-rate", 10, "`requests` a second that scans may send to registries")
	flags.Float64Var(&options.ReportRate, "report-rate", 200, "`writes` a second of reports, for scans and again for each replica's admissions")
}
