#include "agent/symbols/disguises.h"

#include <stdio.h>
#include <sys/stat.h>

#define DOUBT_US (2 * G_TIME_SPAN_SECOND)

enum {
	PID_LIMIT = 1 << 22,
	PIDS_IN_A_WORD = 64
};

struct disguises {
	uint64_t own_namespace; /* 0 where the kernel has no user namespaces */
	uint32_t last_looked_at;
	int64_t doubt_until_us;
	uint64_t *suspects; /* a bit for each pid; untouched pages take no memory */
};

static uint64_t user_namespace(const char *process)
{
	char path[64];
	struct stat status;

	(void)snprintf(path, sizeof(path), "/proc/%s/ns/user", process);
	return stat(path, &status) == 0 ? status.st_ino : 0;
}

Disguises *disguises_new(void)
{
	Disguises *disguises = g_new0(Disguises, 1);

	disguises->own_namespace = user_namespace("self");
	disguises->suspects = g_new0(uint64_t, PID_LIMIT / PIDS_IN_A_WORD);
	return disguises;
}

void disguises_free(Disguises *disguises)
{
	g_free(disguises->suspects);
	g_free(disguises);
}

static uint64_t *word_of(const Disguises *disguises, uint32_t pid)
{
	return &disguises->suspects[pid % PID_LIMIT / PIDS_IN_A_WORD];
}

static uint64_t bit_of(uint32_t pid)
{
	return UINT64_C(1) << pid % PIDS_IN_A_WORD;
}

void disguises_follow(Disguises *disguises, const struct record *record)
{
	struct cursor fields = record_fields(record);
	uint32_t pid = cursor_u32(&fields);

	/* The tid and the count, then a device and an inode for each namespace. */
	cursor_span(&fields, sizeof(uint32_t) + (2 + 2 * USER_NS_INDEX) * sizeof(uint64_t));
	if (cursor_u64(&fields) != disguises->own_namespace)
		*word_of(disguises, pid) |= bit_of(pid);
	else if (*word_of(disguises, pid) & bit_of(pid))
		*word_of(disguises, pid) &= ~bit_of(pid);
}

void disguises_look_at(Disguises *disguises, uint32_t pid)
{
	char name[16];

	if (pid == disguises->last_looked_at)
		return;
	disguises->last_looked_at = pid;
	(void)snprintf(name, sizeof(name), "%u", pid);

	uint64_t namespace = user_namespace(name);
	if (namespace && namespace != disguises->own_namespace)
		*word_of(disguises, pid) |= bit_of(pid);
}

void disguises_doubt_all(Disguises *disguises)
{
	disguises->doubt_until_us = g_get_monotonic_time() + DOUBT_US;
	disguises->last_looked_at = 0;
}

bool disguises_suspect(const Disguises *disguises, uint32_t pid)
{
	return *word_of(disguises, pid) & bit_of(pid) ||
	       g_get_monotonic_time() < disguises->doubt_until_us;
}
