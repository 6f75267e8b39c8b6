// Package cli is the command ebb. Its flags, exit codes and JSON are API.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
)

// Code is an exit code.
type Code int

// The exit codes.
const (
	OK Code = iota
	// Failed is a finding: a rollout has failed, a manifest is refused, an installation is broken.
	Failed
	// Usage is a wrong flag, argument or input file.
	Usage
	// Unable is a cluster that cannot be reached, refuses, or has no such Service.
	Unable
	// TimedOut is a wait that was given up. What it waited for goes on.
	TimedOut
)

// exit is an error with its Code. It has no text if all has been printed.
type exit struct {
	code Code
	text string
}

func (e exit) Error() string { return e.text }

func exitf(code Code, format string, args ...any) error {
	return exit{code, fmt.Sprintf(format, args...)}
}

// app is what the commands share.
type app struct {
	printer

	in              io.Reader
	kubeconfig      clientcmd.ClientConfig
	systemNamespace string
}

// Run takes the program's own name first in args.
func Run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) Code {
	a := &app{in: in, printer: newPrinter(out, errOut)}
	root, understood := a.command(), false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		return err
	}
	program, args := filepath.Base(args[0]), args[1:]
	if strings.HasPrefix(program, "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ebb"}
	}
	if strings.HasPrefix(program, "kubectl_complete") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(errOut)

	cmd, err := root.ExecuteContextC(ctx)
	e, coded := errors.AsType[exit](err)
	switch {
	case err == nil:
		return OK
	case !understood:
		e = exit{Usage, fmt.Sprintf("%v; see %s --help", err, cmd.CommandPath())}
	case !coded:
		e = exit{Unable, err.Error()}
	}
	if e.text != "" {
		fmt.Fprintln(errOut, "error:", plain(e.text))
	}
	return e.code
}

// version is set by the linker in a release.
var version string

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use: "ebb", Short: "Deploy Services, and see what Ebb is doing with them and why",
		Version: version, SilenceErrors: true, SilenceUsage: true,
	}
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		root.Version = info.Main.Version
	}
	flags, rules, overrides := root.PersistentFlags(), clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "The kubeconfig file to use")
	kubectl := clientcmd.RecommendedConfigOverrideFlags("")
	clientcmd.BindOverrideFlags(overrides, flags, clientcmd.ConfigOverrideFlags{
		CurrentContext: kubectl.CurrentContext, Timeout: kubectl.Timeout, ContextOverrideFlags: kubectl.ContextOverrideFlags,
		AuthOverrideFlags: clientcmd.AuthOverrideFlags{Impersonate: kubectl.AuthOverrideFlags.Impersonate, ImpersonateGroups: kubectl.AuthOverrideFlags.ImpersonateGroups},
	})
	a.kubeconfig = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	flags.StringVar(&a.systemNamespace, "system-namespace", "knative-serving", "Where Ebb is installed")
	flags.VarP(choose(&a.format, "json", "yaml"), "output", "o", "Print json or yaml instead of text")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.

	root.AddCommand(a.deploy(), a.status(), a.why(), a.pool(), a.logs(), a.scale(), a.rollout(), a.check(), a.simulate(), a.doctor())
	return root
}

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value *T
	words []string
}

func choose[T ~string](value *T, words ...string) choice[T] { return choice[T]{value, words} }

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return strings.Join(c.words, "|") }

func (c choice[T]) Set(given string) error {
	for _, word := range c.words {
		if strings.EqualFold(word, given) {
			*c.value = T(word)
			return nil
		}
	}
	return fmt.Errorf("use one of %s", strings.Join(c.words, ", "))
}
