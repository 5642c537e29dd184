package telemetry

import "github.com/prometheus/client_golang/prometheus"

// Collectors combines several metrics into one prometheus.Collector.
type Collectors []prometheus.Collector

// Describe implements prometheus.Collector.
func (c Collectors) Describe(out chan<- *prometheus.Desc) {
	for _, collector := range c {
		collector.Describe(out)
	}
}

// Collect implements prometheus.Collector.
func (c Collectors) Collect(out chan<- prometheus.Metric) {
	for _, collector := range c {
		collector.Collect(out)
	}
}

// AddCounter creates a counter and adds it to c.
func (c *Collectors) AddCounter(name, help string, labels ...string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	*c = append(*c, counter)
	return counter
}

// AddGauge creates a gauge and adds it to c.
func (c *Collectors) AddGauge(name, help string, labels ...string) *prometheus.GaugeVec {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	*c = append(*c, gauge)
	return gauge
}
