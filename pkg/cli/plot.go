package cli

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/ebb-serving/ebb/pkg/cli/simulate"
)

func plotFormat(file string) (string, error) {
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(file), "."))
	if !slices.Contains([]string{"svg", "png", "pdf"}, format) {
		return "", fmt.Errorf("--plot %s: end the name in .svg, .png or .pdf", file)
	}
	return format, nil
}

// A figure is two panels, each with a line for every label.
type figure struct {
	labels       []string
	upper, lower *plot.Plot
}

func (r run) label() string {
	if r.Pool == "" {
		return r.Setting
	}
	return r.Setting + ", " + poolText(r.Pool)
}

func overTime(runs []run) (f figure) {
	f.upper = panel(runs, "Pods", func(i simulate.Interval) float64 { return i.Pods })
	f.lower = panel(runs, "Longest wait (s)", func(i simulate.Interval) float64 { return i.Wait })
	f.lower.X.Label.Text = "Minutes"
	for _, r := range runs {
		f.labels = append(f.labels, r.label())
	}
	return f
}

// byDevices has the waits on a logarithmic scale, as those of too few devices would flatten the rest.
func byDevices(s simulation) figure {
	const leastWait = 0.01
	f := figure{upper: plot.New(), lower: plot.New()}
	f.upper.Y.Label.Text, f.lower.Y.Label.Text, f.lower.X.Label.Text = "Wait, "+string(s.goal.of)+" (s)", "Pods started", "Devices"
	f.upper.Y.Scale, f.upper.Y.Tick.Marker = plot.LogScale{}, plot.LogTicks{Prec: -1}
	var waits, starts plotter.XYs
	var ticks plot.ConstantTicks
	for i, r := range s.Runs {
		waits = append(waits, plotter.XY{X: float64(r.Devices), Y: max(s.goal.of.in(r.Result), leastWait)})
		starts = append(starts, plotter.XY{X: float64(r.Devices), Y: float64(r.PodStarts)})
		ticks = append(ticks, plot.Tick{Value: float64(r.Devices), Label: fmt.Sprint(r.Devices)})
		if i+1 < len(s.Runs) && s.Runs[i+1].label() == r.label() && s.Runs[i+1].Devices > r.Devices {
			continue
		}
		style := lineStyle(len(f.labels))
		dot := draw.GlyphStyle{Color: style.Color, Radius: 2, Shape: draw.CircleGlyph{}}
		f.upper.Add(&plotter.Line{XYs: waits, LineStyle: style}, &plotter.Scatter{XYs: waits, GlyphStyle: dot})
		f.lower.Add(&plotter.Line{XYs: starts, LineStyle: style}, &plotter.Scatter{XYs: starts, GlyphStyle: dot})
		f.labels, waits, starts = append(f.labels, r.label()), nil, nil
	}
	if s.goal.given {
		y := max(s.goal.wait.Seconds(), leastWait)
		f.upper.Add(&plotter.Line{
			XYs:       plotter.XYs{{X: f.upper.X.Min, Y: y}, {X: f.upper.X.Max, Y: y}},
			LineStyle: draw.LineStyle{Color: color.Gray{Y: 128}, Dashes: plotutil.Dashes(1), Width: 1},
		})
	}
	decade := func(round func(float64) float64, y float64) float64 { return math.Pow(10, round(math.Log10(y))) }
	f.upper.Y.Min = decade(math.Floor, f.upper.Y.Min)
	f.upper.Y.Max = max(decade(math.Ceil, f.upper.Y.Max), 10*f.upper.Y.Min)
	f.upper.X.Tick.Marker, f.lower.X.Tick.Marker = ticks, ticks
	f.lower.Y.Min, f.lower.Y.Max = 0, max(f.lower.Y.Max, 1)
	return f
}

func savePlot(file string, s simulation) error {
	format, err := plotFormat(file)
	if err != nil {
		return err
	}
	plot.DefaultFont.Variant = "Sans"
	f := overTime(s.Runs)
	if slices.ContainsFunc(s.Runs, func(r run) bool { return r.Devices != s.Runs[0].Devices }) {
		f = byDevices(s)
	}
	legend := plot.NewLegend()
	for i, label := range f.labels {
		legend.Add(plain(label), &plotter.Line{LineStyle: lineStyle(i)})
	}
	legend.Top, legend.Left, legend.XOffs, legend.YOffs = true, true, 48, -4

	const width, height, pad, perRun = 720, 400, 10, 14
	top := vg.Length(pad + perRun*len(f.labels))
	canvas, err := draw.NewFormattedCanvas(width, height+top, format)
	if err != nil {
		return fmt.Errorf("--plot: %w", err)
	}
	sheet, background := draw.New(canvas), plot.New()
	background.HideAxes()
	background.Draw(sheet)
	legend.Draw(sheet)
	tiles := plot.Align([][]*plot.Plot{{f.upper}, {f.lower}}, draw.Tiles{Rows: 2, Cols: 1, PadTop: top, PadY: pad, PadLeft: pad, PadRight: pad, PadBottom: pad}, sheet)
	f.upper.Draw(tiles[0][0])
	f.lower.Draw(tiles[1][0])

	var image bytes.Buffer
	if _, err := canvas.WriteTo(&image); err != nil {
		return fmt.Errorf("--plot: %w", err)
	}
	return os.WriteFile(file, image.Bytes(), 0o644) //nolint:gosec // A picture is no secret.
}

func lineStyle(i int) draw.LineStyle {
	colours := plotutil.DarkColors
	return draw.LineStyle{Color: colours[i%len(colours)], Dashes: plotutil.Dashes(i / len(colours)), Width: 1}
}

func panel(runs []run, label string, value func(simulate.Interval) float64) *plot.Plot {
	p := plot.New()
	p.Y.Label.Text = label
	for i, r := range runs {
		line := &plotter.Line{LineStyle: lineStyle(i), StepStyle: plotter.PostStep}
		for _, interval := range r.Course {
			line.XYs = append(line.XYs, plotter.XY{X: interval.At / 60, Y: value(interval)})
		}
		p.Add(line)
	}
	p.Y.Min, p.Y.Max = 0, max(p.Y.Max, 1)
	return p
}
