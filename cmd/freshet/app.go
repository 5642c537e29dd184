package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
)

// app holds the I/O streams and flags that all commands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	log            *slog.Logger // nil until the command line has been validated

	configPath, logLevel string
	json                 bool
}

func (a *app) initialize(command *cobra.Command) error {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return fmt.Errorf("--log-level is %q; use debug, info, warn or error", a.logLevel)
	}
	if err := command.ValidateRequiredFlags(); err != nil {
		return err
	}
	options := &slog.HandlerOptions{Level: level}
	a.log = slog.New(slog.NewTextHandler(a.stderr, options))
	if a.json {
		a.log = slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	redis.SetLogger(driverLogger{a.log})
	return mysql.SetLogger(driverLogger{a.log})
}

// driverLogger logs the drivers' messages at debug level, because failures are also returned as errors.
type driverLogger struct{ log *slog.Logger }

func (d driverLogger) Print(v ...any) { d.log.Debug("driver", "message", fmt.Sprint(v...)) }

func (d driverLogger) Printf(_ context.Context, format string, v ...any) {
	d.Print(fmt.Sprintf(format, v...))
}

// addJSONFlag adds the --json flag to command, and returns command.
func (a *app) addJSONFlag(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return command
}

// printResult writes result as one line of JSON if --json is set, and otherwise calls printText.
func (a *app) printResult(result any, printText func(io.Writer)) error {
	if !a.json {
		printText(a.stdout)
		return nil
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
