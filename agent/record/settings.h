/* Holds what the flags and the configuration file tell `record` to do. */
#pragma once

#include "agent/capture/target.h"
#include "agent/events/plan.h"
#include "agent/kubernetes/api_server.h"
#include "agent/orders/policy.h"
#include "agent/pipeline/stream_settings.h"
#include "agent/probes/sharing.h"

struct record_settings {
	struct stream_settings stream;
	struct plan_options plan;
	struct target_options target;
	struct kubernetes_options kubernetes;
	char **command;       /* or NULL. With another target, it only says how long to record. */
	uint64_t duration_ns; /* 0 for no end */
	size_t ring_pages;    /* 0 for the default */
	bool unsafe_return_probes;
	enum breakpoints breakpoints;
	struct policy policy;
};
