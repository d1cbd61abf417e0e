/* A result in Prometheus's text format. docs/monitoring.md lists the metrics. */
#ifndef VD_REPORTS_PROMETHEUS_H
#define VD_REPORTS_PROMETHEUS_H

#include "diag/result.h"

#define VD_PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct vd_prometheus_options {
	double unix_s; /* when the evidence was taken */
	double interval_s;
	/* The node's name in autopilot_health_checks; NULL leaves that metric out. */
	const char *autopilot_node;
};

/* Of a result with one machine, since Prometheus labels each target with its node itself. */
char *vd_prometheus_text(const struct vd_result *result,
			 const struct vd_prometheus_options *options) VD_NONNULL_RESULT;

#endif
