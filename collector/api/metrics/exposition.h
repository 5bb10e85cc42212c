/* Writes metrics in Prometheus's text exposition format, version 0.0.4. */
#pragma once

#include <glib.h>

#define EXPOSITION_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Starts a metric. It is a counter if its name ends in _total, and else a gauge. */
void metric_begin(GString *out, const char *name, const char *help);
void metric_begin_histogram(GString *out, const char *name, const char *help);

/* labels may be NULL. NAN stands for a value that is unknown, and writes nothing. */
void metric_put(GString *out, const char *name, const char *labels, double value);

/* A metric with one value and no labels. */
void metric_put_single(GString *out, const char *name, const char *help, double value);

/* Appends to a list of labels. value is any bytes. */
void metric_label_add(GString *labels, const char *name, const char *value);
