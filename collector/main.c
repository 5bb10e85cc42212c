/* perfleet-collector: reads the settings, and runs the command that they choose. */
#include "collector/commands.h"
#include "collector/symbols/dwarf_process.h"
#include "shared/log.h"

static struct error *run(int argc, char **argv)
{
	g_autoptr(CollectorSettings) settings = NULL;
	TRY(collector_settings_read(argc, argv, &settings));
	switch (settings->command) {
	case COMMAND_SERVE:
		return command_serve(settings);
	case COMMAND_VERIFY:
		return command_verify(settings);
	case COMMAND_COPY_TO_REMOTE:
		return command_copy_to_remote(settings);
	case COMMAND_BACKUP:
		return command_backup(settings);
	case COMMAND_HELP:
		collector_print_help(stdout);
		break;
	case COMMAND_VERSION:
		puts("perfleet-collector " PERFLEET_VERSION);
		break;
	}
	return NULL;
}

int main(int argc, char **argv)
{
	dwarf_process_enter(argc, argv);
	return log_exit_status(run(argc, argv));
}
