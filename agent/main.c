#include "agent/cli/commands.h"
#include "shared/log.h"

int main(int argc, char **argv)
{
	/* Many warnings are about one file or one process, of which a host can have any number. */
	log_limit_warnings();
	int status = commands_run(argc, argv);
	log_end_limit();
	return status;
}
