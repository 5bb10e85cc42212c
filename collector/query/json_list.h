/* A JSON answer that ends in a list too long to build in memory. */
#pragma once

#include "collector/http/request.h"

struct json_list {
	json_t *head; /* the other members: at least one */
	const char *key;
	size_t count;
	json_t *(*item)(void *context, size_t index);
	void (*release)(void *context);
	void *context;
};

/* Takes head and context. */
void json_list_reply(Request *request, const struct json_list *list);
