/*
 * churn [--gate] [COUNT [SECONDS]]
 *
 * Starts COUNT (100) processes one after another. Each executes this program anew, calls getsid
 * once, and uses SECONDS (0) of CPU time in brief_work.
 */
#include <sys/wait.h>

#include "workload.h"

NAMED void brief_work(double seconds)
{
	getsid(0);
	if (seconds > 0)
		spin_for(seconds);
}

int main(int argc, char **argv)
{
	char *program = argv[0];
	if (argc == 3 && strcmp(argv[1], "--child") == 0) {
		brief_work(argument(argc, argv, 2, 0));
		return 0;
	}
	wait_at_gate(take_gate(&argc, &argv));
	for (long left = (long)argument(argc, argv, 1, 100); left > 0; left--) {
		pid_t child = fork();
		require(child >= 0, "fork");
		if (child == 0) {
			execlp(program, program, "--child", argc > 2 ? argv[2] : "0", NULL);
			require(0, program);
		}
		int status;
		require(waitpid(child, &status, 0) == child && status == 0, "child");
	}
	return 0;
}
