/*
 * Writes a pod's labels as the catalog stores them: "\nNAME=VALUE" for each, by name. A query finds
 * one in this text without parsing the others. Names and values have no line breaks.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "shared/json.h"

/* Spells a label's key as Prometheus does, with _ for all but letters and digits. */
char *pod_label_name(const char *key);

/* Of keys that give one name, the one that is spelt so already wins, and else the first by bytes.
 */
char *pod_labels_encode(json_t *labels);

/* Points at the value, which is *size bytes long. NULL if there is no such label. */
const char *pod_labels_find(const char *labels, const char *name, size_t *size);

GStrv pod_labels_list_names(const char *labels);

/* The labels that only one side has, or that differ, each with an empty value. */
char *pod_labels_diff(const char *before, const char *after);
