package worker

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

func (w *Worker) addMetrics(context.Context) error {
	w.metrics.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "freshet_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": w.Version},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "freshet_leader", Help: "1 while this worker leads."}, func() float64 {
			if w.isLeader.Load() {
				return 1
			}
			return 0
		}),
	)
	return nil
}
