// Command benchmark measures implementations of the Serving API side by side.
// docs/reference/performance.md gives the method, and "make benchmark" runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/ebb-serving/ebb/test/benchmark/measure"
	"github.com/ebb-serving/ebb/test/benchmark/plan"
)

const maxRounds = 100

type options struct {
	plan, out, trace string
	models           measure.ModelTrace
	rounds           int
	rows             []measure.Row
	smoke, amend     bool
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) == 2 && os.Args[1] == workerCommand {
		err = work(ctx, os.Stdin, os.Stdout)
	} else {
		err = run(ctx, parseFlags())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	o := options{rows: measure.Rows()}
	flag.StringVar(&o.plan, "plan", "", "the `file` that lists the systems (default: Ebb on the cluster of hack/cluster)")
	flag.StringVar(&o.out, "out", "_artifacts/benchmark", "the `directory` for the report and its plots")
	flag.StringVar(&o.trace, "trace", "", "the CSV `file` that the row \"trace\" replays")
	flag.StringVar(&o.models.Path, "models", "", "the `file` that the row \"models\" replays, with a column for the Service")
	flag.StringVar(&o.models.From, "from", "", "leave out its requests before this date, or this `time` since the first")
	flag.StringVar(&o.models.Until, "until", "", "leave out its requests from this date on, or this `time` since the first")
	flag.IntVar(&o.rounds, "rounds", 4, "how many turns each system gets")
	flag.BoolVar(&o.smoke, "smoke", false, "use tiny sizes, which show only that each row works")
	flag.BoolVar(&o.amend, "amend", false, "keep the other rows of the report that is already in -out")
	flag.Func("rows", fmt.Sprintf("the `rows` to measure, with commas between them (default: all of %s)", o.rows), func(list string) error {
		o.rows = nil
		for name := range strings.SplitSeq(list, ",") {
			row := measure.Row(name)
			if !slices.Contains(measure.Rows(), row) {
				return fmt.Errorf("there is no row %q; choose from %s", name, measure.Rows())
			}
			o.rows = append(o.rows, row)
		}
		return nil
	})
	flag.Parse()
	return o
}

func run(ctx context.Context, o options) (err error) {
	if flag.NArg() > 0 {
		return fmt.Errorf("%q is not a flag; -help lists them", flag.Arg(0))
	}
	if o.rounds < 1 || o.rounds > maxRounds {
		return fmt.Errorf("-rounds is %d; give 1 to %d", o.rounds, maxRounds)
	}
	p := plan.Plan{Sizes: plan.Full()}
	if o.smoke {
		p.Sizes = plan.Smoke()
	}
	if o.plan != "" {
		if p, err = readPlan(o.plan, p.Sizes); err != nil {
			return err
		}
	}
	if o.trace != "" { // A bad file should not be found an hour from now.
		if _, err := (measure.Job{Trace: o.trace, Sizes: p.Sizes}).Schedule(); err != nil {
			return fmt.Errorf("-trace: %w", err)
		}
	}
	if o.models.Path != "" {
		if _, err := o.models.Read(p.Sizes.ModelSpeed); err != nil {
			return fmt.Errorf("-models: %w", err)
		}
	}
	if o.plan == "" {
		system, restore, localErr := localSystem(ctx)
		if localErr != nil {
			return localErr
		}
		defer func() { err = errors.Join(err, restore(context.WithoutCancel(ctx))) }()
		p.Systems = []plan.System{system}
	}
	return drive(ctx, p, o)
}

func readPlan(path string, sizes plan.Sizes) (plan.Plan, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return plan.Plan{}, fmt.Errorf("-plan: %w", err)
	}
	p, err := plan.Parse(text, sizes)
	if err != nil {
		return plan.Plan{}, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}
