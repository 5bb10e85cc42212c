/*
 * Stands in the archive for a library that another one links, but that the agent cannot reach.
 * deploy/build-archive makes each of that library's functions an alias of this one.
 */
#include <stdio.h>
#include <stdlib.h>

_Noreturn void left_out(void);

void left_out(void)
{
	fputs("perfleet-agent: a function of " LIBRARY
	      " was called, which the archive leaves out\n",
	      stderr);
	abort();
}
