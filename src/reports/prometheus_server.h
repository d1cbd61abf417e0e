/* Serves the latest metrics over HTTP, through libmicrohttpd, which is loaded only for this. */
#ifndef VD_REPORTS_PROMETHEUS_SERVER_H
#define VD_REPORTS_PROMETHEUS_SERVER_H

#include "base/error.h"

struct vd_metrics_server;

/*
 * `address` is PORT, which means loopback, HOST:PORT or [IPV6]:PORT; with port 0 the system picks
 * one. A thread of its own answers, so a scrape never waits for a check and never causes one.
 */
struct vd_metrics_server *vd_metrics_server_new(const char *address, struct vd_error *err);
void vd_metrics_server_free(struct vd_metrics_server *server);
VD_AUTO(vd_metrics_server)

/* "http://127.0.0.1:9464/metrics" */
const char *vd_metrics_server_url(const struct vd_metrics_server *server);
/* Copies the text. Until the first call, a scrape is answered 503. */
void vd_metrics_server_publish(struct vd_metrics_server *server, const char *text);

#endif
