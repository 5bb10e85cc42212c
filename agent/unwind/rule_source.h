/* Knows where one binary has its unwind rules, and builds the table of any page from them. */
#pragma once

#include "agent/unwind/table.h"

typedef struct rule_source RuleSource;

/*
 * debug_fd is that of the binary's debug file, or -1. It keeps neither descriptor. The files are
 * untrusted: code that they describe badly has no rule. NULL if fd is no such binary. Adds the
 * bytes that it had to interpret to *cost.
 */
RuleSource *rule_source_open(int fd, int debug_fd, const struct architecture *architecture,
			     size_t *cost);
void rule_source_free(RuleSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RuleSource, rule_source_free)

size_t rule_source_memory(const RuleSource *source);

/* Later pages of the file have no code. */
uint32_t rule_source_page_count(const RuleSource *source);

bool rule_source_is_go(const RuleSource *source);

/*
 * fd is the binary's again, and cost is as above. Unless exact is set, the table may be rough: in
 * much code that keeps frame pointers, callers need no analysis.
 */
Table *rule_source_build(RuleSource *source, int fd, uint32_t page, bool exact, size_t *cost);
