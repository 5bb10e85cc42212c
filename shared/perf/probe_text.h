/* Finds the parts of a probe as the user writes it: KIND:PATH:FUNCTION(FIELDS)/TERMS/. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define LATENCY_PREFIX "latency:"

/* Offsets in the text. A part that is missing ends where the one before it does. */
struct probe_text {
	size_t name_end;
	size_t fields_end; /* past the closing parenthesis, if there is one */
};

/*
 * False unless text starts with the kind of a probe. The path ends at a colon. The function ends at
 * one of ,{}(/ outside <> and double quotes.
 */
bool probe_text_split(const char *text, struct probe_text *parts);
