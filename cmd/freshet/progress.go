package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressBar counts keys. It is drawn only if stderr is a terminal.
type progressBar struct{ bar *progressbar.ProgressBar }

func (a *app) newProgressBar(label string) progressBar {
	if file, ok := a.stderr.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return progressBar{}
	}
	return progressBar{progressbar.NewOptions64(1,
		progressbar.OptionSetWriter(a.stderr), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("keys"),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
	)}
}

// setCount shows doneCount of estimate. It keeps the bar below 100% even if estimate is too low.
func (p progressBar) setCount(doneCount, estimate int64) {
	if p.bar != nil {
		p.bar.ChangeMax64(max(estimate, doneCount+1))
		_ = p.bar.Set64(doneCount) // output errors are ignored
	}
}

// clear erases the bar so that other output can be printed. The next setCount redraws it.
func (p progressBar) clear() {
	if p.bar != nil {
		_ = p.bar.Clear() // output errors are ignored
	}
}
