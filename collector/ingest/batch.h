/* Arrivals that share one pack and one commit. */
#pragma once

#include "collector/ingest/arrival.h"

/*
 * A pack is a skippable LZ4 frame that holds PACK_SIGNATURE and a u32 version, and then chunk files
 * as they came. The catalog's runs say where each lies.
 */
#define PACK_FRAME_MAGIC 0x184D2A52U
#define PACK_SIGNATURE "perfpack"
enum {
	PACK_VERSION = 1
};

/* After success, each arrival is durable, or else marked as a duplicate or refused. */
struct error *batch_store(struct service *service, GPtrArray *arrivals);
