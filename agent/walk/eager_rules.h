/*
 * Publishes all rules of the processes whose runtime has its frames on the native stack. The agent
 * cannot find those in a copy, so their walks must never miss. It takes up to half a second for one
 * build of a runtime, so it goes in slices, between which the agent serves other processes.
 */
#pragma once

#include "agent/walk/rule_pages.h"

typedef struct eager_rules EagerRules;

EagerRules *eager_rules_new(RulePages *pages);
void eager_rules_free(EagerRules *eager);

void eager_rules_add(EagerRules *eager, uint32_t pid);
void eager_rules_publish_slice(EagerRules *eager, Unwinder *unwinder, const Machine *machine);
bool eager_rules_are_done(const EagerRules *eager);
