package main

import (
	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/internal/worker"
)

func (a *app) newRunCommand() *cobra.Command {
	var trustExisting bool
	command := &cobra.Command{
		Use: "run", Short: "Run the worker", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			opts, err := a.loadWorkerOptions()
			if err != nil {
				return err
			}
			opts.TrustExisting = trustExisting
			w, err := worker.New(command.Context(), opts)
			if err != nil {
				return err
			}
			defer w.Close()
			return w.Run(command.Context())
		},
	}
	command.Flags().BoolVar(&trustExisting, "trust-existing", false, "on a first start, keep the keys that Redis already holds")
	command.Flags().BoolVar(&a.json, "json", false, "log in JSON")
	return command
}
