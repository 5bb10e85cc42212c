/* What a download must know of the whole selection before its first byte. */
#pragma once

#include "collector/export/events.h"
#include "collector/export/kernels.h"
#include "collector/query/replay.h"

struct surveyed_stream {
	const struct replay_stream *stream;
	uint32_t pid_space; /* the same for the streams of one boot of one host */
	/* int64_t for each chunk: no record of it, or of a later one, is earlier. */
	GArray *earliest;
	const struct binding *first_event; /* of those that it samples; may be NULL */
};

typedef struct survey {
	struct service *service;
	Selection *selection;
	Replay *replay;
	struct surveyed_stream *streams;
	unsigned stream_count;
	MergedEvents *events;
	KernelSpace *kernels;

	/* Of the first stream that tells them, or NULL. */
	char *arch, *kernel_release;
	/* NULL unless all streams are one host's. */
	const char *host;
} Survey;

/* Surveys the selection that the request names, and gives the reply its warnings. */
struct error *survey_new(struct service *service, Request *request, Survey **made);
void survey_free(Survey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Survey, survey_free)

static inline bool survey_covers(const Survey *survey, int64_t time)
{
	return time >= survey->selection->from_ns && time < survey->selection->to_ns;
}

/* Brings what is charged to the query's budget, *charged, to bytes. */
struct error *survey_charge(Survey *survey, size_t *charged, size_t bytes);
