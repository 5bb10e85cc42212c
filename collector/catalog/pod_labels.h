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

/* Of keys that give one name, the one that is spelt so wins, and else the first by bytes. */
char *pod_labels_encode(json_t *labels);

/* Points at the value, which is *size bytes long. NULL if there is no such label. */
const char *pod_labels_find(const char *labels, const char *name, size_t *size);

GStrv pod_labels_list_names(const char *labels);

/* No label has this name. It stands for the list of a pod's labels' names. */
#define POD_LABEL_NAMES "*"

/*
 * The labels that only one side has, or that differ, each with an empty value. POD_LABEL_NAMES is
 * among them if the sides differ in their names.
 */
char *pod_labels_diff(const char *before, const char *after);

/* The labels that both sides have, with the same value. */
char *pod_labels_intersect(const char *first, const char *second);
