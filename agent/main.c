/* perfleet-agent: runs the subcommand that the command line names. */
#include "agent/cli/subcommands.h"
#include "shared/log.h"

int main(int argc, char **argv)
{
	/* Many warnings are about one file or one process, of which a host can have any number. */
	log_limit_warnings();
	int status = subcommands_run(argc, argv);
	log_end_limit();
	return status;
}
