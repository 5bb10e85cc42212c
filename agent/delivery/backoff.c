#include "agent/delivery/backoff.h"

#include "shared/units.h"

#define FIRST_PAUSE_NS (100 * NS_PER_MS)
#define LONGEST_PAUSE_NS (10 * NS_PER_SECOND)
#define LONGEST_HURRIED_PAUSE_NS (400 * NS_PER_MS)

/*
 * A hurried sender gives up after this long, which lets a collector restart. It waits longer for
 * one that answers and asks for a pause.
 */
#define GIVE_UP_NS (4 * NS_PER_SECOND)
#define BUSY_GIVE_UP_NS (15 * NS_PER_SECOND)
/* After an outage a whole fleet comes back at once, and each agent has to wait for its turn. */
#define CATCHING_UP_GIVE_UP_NS (120 * NS_PER_SECOND)

enum {
	DOUBLINGS_MAX = 16,
};

static uint64_t random_up_to(uint64_t ns)
{
	return (uint64_t)(g_random_double() * (double)ns);
}

static uint64_t next_try(const struct backoff *backoff, uint64_t now, uint64_t quiet_until)
{
	/* The jitter keeps a fleet from coming back all at once. */
	if (quiet_until > now)
		return quiet_until + random_up_to((quiet_until - now) / 4);
	if (backoff->failures % backoff->collectors != 0)
		return now;
	unsigned rounds = backoff->failures / backoff->collectors;
	uint64_t pause = MIN(FIRST_PAUSE_NS << MIN(rounds - 1, DOUBLINGS_MAX),
			     backoff->hurried ? LONGEST_HURRIED_PAUSE_NS : LONGEST_PAUSE_NS);
	return now + pause / 2 + random_up_to(pause / 2);
}

void backoff_fail(struct backoff *backoff, uint64_t now, uint64_t quiet_until)
{
	if (backoff->failures++ == 0)
		backoff->first_failure = now;
	backoff->retry_at = next_try(backoff, now, quiet_until);
	if (!backoff->hurried)
		return;
	if (quiet_until > now)
		backoff->given_up =
			quiet_until >
			backoff->first_failure +
				(backoff->catching_up ? CATCHING_UP_GIVE_UP_NS : BUSY_GIVE_UP_NS);
	else if (backoff->failures > backoff->collectors)
		backoff->given_up = now >= backoff->first_failure + GIVE_UP_NS;
}

void backoff_reset(struct backoff *backoff)
{
	*backoff =
		(struct backoff){ .collectors = backoff->collectors, .hurried = backoff->hurried };
}
