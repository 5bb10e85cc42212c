#include "agent/symbols/untrusted_pids.h"

#include <stdio.h>
#include <sys/stat.h>

#define DISTRUST_US (2 * G_TIME_SPAN_SECOND)

enum {
	PID_LIMIT = 1 << 22,
	PIDS_IN_A_WORD = 64
};

struct untrusted_pids {
	uint64_t own_namespace; /* 0 where the kernel has no user namespaces */
	uint32_t last_checked;
	int64_t distrust_until_us;
	uint64_t *bitmap; /* a bit for each pid; untouched pages take no memory */
};

static uint64_t user_namespace(const char *process)
{
	char path[64];
	struct stat status;

	(void)snprintf(path, sizeof(path), "/proc/%s/ns/user", process);
	return stat(path, &status) == 0 ? status.st_ino : 0;
}

UntrustedPids *untrusted_pids_new(void)
{
	UntrustedPids *untrusted_pids = g_new0(UntrustedPids, 1);

	untrusted_pids->own_namespace = user_namespace("self");
	untrusted_pids->bitmap = g_new0(uint64_t, PID_LIMIT / PIDS_IN_A_WORD);
	return untrusted_pids;
}

void untrusted_pids_free(UntrustedPids *untrusted_pids)
{
	g_free(untrusted_pids->bitmap);
	g_free(untrusted_pids);
}

static uint64_t *word_of(const UntrustedPids *untrusted_pids, uint32_t pid)
{
	return &untrusted_pids->bitmap[pid % PID_LIMIT / PIDS_IN_A_WORD];
}

static uint64_t bit_of(uint32_t pid)
{
	return UINT64_C(1) << pid % PIDS_IN_A_WORD;
}

void untrusted_pids_follow(UntrustedPids *untrusted_pids, const struct record *record)
{
	struct cursor fields = record_fields(record);
	uint32_t pid = cursor_u32(&fields);

	/* The tid and the count, then a device and an inode for each namespace. */
	cursor_span(&fields, sizeof(uint32_t) + (2 + 2 * USER_NS_INDEX) * sizeof(uint64_t));
	if (cursor_u64(&fields) != untrusted_pids->own_namespace)
		*word_of(untrusted_pids, pid) |= bit_of(pid);
	else if (*word_of(untrusted_pids, pid) & bit_of(pid))
		*word_of(untrusted_pids, pid) &= ~bit_of(pid);
}

void untrusted_pids_check(UntrustedPids *untrusted_pids, uint32_t pid)
{
	char name[16];

	if (pid == untrusted_pids->last_checked)
		return;
	untrusted_pids->last_checked = pid;
	(void)snprintf(name, sizeof(name), "%u", pid);

	uint64_t namespace = user_namespace(name);
	if (namespace && namespace != untrusted_pids->own_namespace)
		*word_of(untrusted_pids, pid) |= bit_of(pid);
}

void untrusted_pids_distrust_all(UntrustedPids *untrusted_pids)
{
	untrusted_pids->distrust_until_us = g_get_monotonic_time() + DISTRUST_US;
	untrusted_pids->last_checked = 0;
}

bool untrusted_pids_contain(const UntrustedPids *untrusted_pids, uint32_t pid)
{
	return *word_of(untrusted_pids, pid) & bit_of(pid) ||
	       g_get_monotonic_time() < untrusted_pids->distrust_until_us;
}
