/*
 * forbid_perf [--absent] COMMAND...
 *
 * Runs COMMAND with perf_event_open failing as it does for users under Debian's default setting.
 * With --absent it fails as under Podman's seccomp profile without CAP_PERFMON.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "workload.h"

int main(int argc, char **argv)
{
	int absent = argc > 1 && strcmp(argv[1], "--absent") == 0;
	argc -= absent;
	argv += absent;
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (absent ? ENOSYS : EACCES)),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };
	require(argc > 1, "no command");
	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "no_new_privs");
	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0, "seccomp");
	execvp(argv[1], argv + 1);
	perror(argv[1]);
	return 127;
}
