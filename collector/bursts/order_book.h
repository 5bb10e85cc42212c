/*
 * Keeps the active bursts in memory, and tells each waiting agent its orders from there. One thread
 * watches the catalog's revision of bursts while agents wait. Thread-safe.
 */
#pragma once

#include "collector/catalog/bursts.h"

/* An order stays for this long after its end, so that an agent ends it by its own clock. */
#define ORDER_LINGERS_NS (5 * NS_PER_SECOND)

typedef struct order_book OrderBook;
typedef struct waiting_agent WaitingAgent;

/* on_change is called, on the book's thread, when waiting agents may have an answer. */
OrderBook *order_book_new(Catalog *catalog, void (*on_change)(void *context), void *context);

/* No call of on_change follows. */
void order_book_stop(OrderBook *book);
void order_book_free(OrderBook *book);

/* Has the catalog read soon, after this collector has changed it. */
void order_book_refresh(OrderBook *book);

/* Takes poll. */
WaitingAgent *order_book_enter(OrderBook *book, OrdersPoll *poll);

/* An agent that has not hung up is about to poll again, and counts as present for a moment more. */
void order_book_leave(WaitingAgent *agent, bool hung_up);

/*
 * The body that answers the agent's poll, or NULL if it is to wait. With even_if_unchanged, NULL
 * means that the book is behind the catalog. It does not block.
 */
GBytes *order_book_answer(WaitingAgent *agent, bool even_if_unchanged);

/* The OrdersPoll of the agents that are present at this collector. The caller frees the array. */
GPtrArray *order_book_list_agents(OrderBook *book);
