/* Converts an unwind rule to the simpler form that the BPF programs follow. */
#pragma once

#include "agent/bpf/walk_abi.h"
#include "agent/unwind/rule.h"
#include "shared/bytes.h"

/* Gives WALK_RULE_COPY, which is all zero, for a rule that only the agent can follow. */
struct walk_rule walk_rule_from(const struct rule *rule, struct span cfa_expression);
