/*
 * Parses the arguments of a USDT note, such as "-4@%eax 8@16(%rsp)". Each is a size and an operand
 * in the assembler's own syntax. The input is untrusted.
 */
#pragma once

#include "agent/probe_sites/site.h"

struct usdt_context {
	unsigned machine; /* EM_X86_64 or EM_AARCH64 */
	uint64_t address; /* the site's, in the file's own addresses */
	void *context;
	/* The address of a variable. False if there is none of that name, or several. */
	bool (*find_variable)(void *context, const char *name, uint64_t *address);
};

/* Sets the site's arguments and their count. One that it cannot follow is USDT_UNREADABLE. */
void usdt_arguments_parse(const char *text, const struct usdt_context *context,
			  struct probe_site *site);
