/*
 * Publishes unwind rules to the BPF programs, one page of a file's code at a time. When the room
 * is used up, the oldest pages go, and come back once a stack passes through them again.
 */
#pragma once

#include "agent/unwind/unwinder.h"
#include "agent/walk/programs.h"

typedef struct rule_pages RulePages;

RulePages *rule_pages_new(const struct walk_maps *maps);
void rule_pages_free(RulePages *pages);

/* The number by which spaces name a module. It is never 0, and never means another module. */
uint32_t rule_pages_module(RulePages *pages, const struct module_id *module);

/* Publishes the page of the request's mapping that holds the address, unless it is there. */
void rule_pages_publish(RulePages *pages, Unwinder *unwinder, const struct table_request *request,
			uint64_t address);

/* Whether it has run out of numbers for rules or modules. */
bool rule_pages_are_full(const RulePages *pages);

/* Forgets all. No space may be in use, since walks cache the numbers of rules by space. */
void rule_pages_clear(RulePages *pages);
