package main

import (
	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/attestgate/attestgate/webhook/install"
)

func newUnregisterCommand() *cobra.Command {
	var kubeconfig string
	cmd := &cobra.Command{
		Use:   "unregister",
		Short: "Remove the gate's webhook configurations from a cluster",
		Long:  "Remove the gate's webhook configurations, which turns all enforcement off.\nIt needs no running gate; a gate that is running puts them back.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := loadKubeContext(kubeconfig, "")
			if err != nil {
				return err
			}
			log.SetLogger(logr.Discard())
			c, err := client.New(config, client.Options{})
			if err != nil {
				return err
			}
			return install.Remove(cmd.Context(), c)
		},
	}
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", kubeconfigUsage)
	return cmd
}
