/* A thread that keeps the hosts of standing rules up to date, where pods choose them. */
#pragma once

#include "collector/bursts/order_book.h"

typedef struct pod_rules PodRules;

PodRules *pod_rules_new(Catalog *catalog, OrderBook *book);
void pod_rules_free(PodRules *rules);
