#include "client/interrupt.h"

#include <glib.h>
#include <signal.h>

static volatile sig_atomic_t pending;

static void remember_signal(int number)
{
	pending = number;
}

void interrupt_defer(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	/* A second one ends the client at once. */
	const struct sigaction action = { .sa_handler = remember_signal, .sa_flags = SA_RESETHAND };
	struct sigaction before;

	for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
		/* nohup has them ignored. */
		if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
	}
}

bool interrupted(void)
{
	return pending;
}

void interrupt_deliver(void)
{
	if (pending)
		(void)raise(pending);
}
