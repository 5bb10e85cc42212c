/*
 * forked_calls ROUNDS CHILDREN CALLS: in each round, CHILDREN processes at once call getsid CALLS
 * times each. A pause of 10 ms follows.
 */
#include <sys/wait.h>

#include "workload.h"

int main(int argc, char **argv)
{
	wait_at_gate(take_gate(&argc, &argv));
	int children = (int)argument(argc, argv, 2, 30), calls = (int)argument(argc, argv, 3, 20);
	for (int round = (int)argument(argc, argv, 1, 100); round > 0; round--) {
		for (int i = 0; i < children; i++) {
			pid_t child = fork();
			require(child >= 0, "fork");
			for (int call = 0; child == 0 && call < calls; call++)
				getsid(0);
			if (child == 0)
				_exit(0);
		}
		while (wait(NULL) > 0)
			continue;
		usleep(10000);
	}
	return 0;
}
