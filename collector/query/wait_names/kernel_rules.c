/*
 * Lists the kernel's functions that tell why a thread sleeps. Compilers inline different ones, and
 * /proc/PID/stack omits those next to the scheduler, so a kind has several along its path.
 */
#include <stddef.h>

#include "collector/query/wait_names/rules.h"

const struct kernel_rule kernel_rules[] = {
	{ PREEMPTS, .functions = NAMES("*preempt_schedule*", "*cond_resched*", "*exit_to_user*",
				       "irqentry_exit*", "do_syscall_64", "do_*_syscall_32",
				       "syscall_return_slowpath", "retint_*", "do_notify_resume",
				       "work_pending", "work_resched", "do_work_pending", "el0_*",
				       "*xfer_to_guest_mode_*", "do_sched_yield", "sys_sched_yield",
				       "yield", "yield_to") },

	/* Reclaim and swap wait for disks, locks and timers on behalf of memory. */
	{ STRONG, KIND_MEMORY,
	  .functions =
		  NAMES("*try_to_free_pages", "try_to_free_mem_cgroup_pages", "shrink_node",
			"shrink_lruvec", "reclaim_throttle", "throttle_direct_reclaim",
			"*mem_cgroup_handle_over_high", "mem_cgroup_oom*", "try_to_compact_pages",
			"__alloc_pages_slowpath*", "do_swap_page", "shmem_swapin*",
			"*migration_entry_wait*", "handle_userfault", "out_of_memory") },

	{ PLAIN, KIND_FUTEX,
	  .functions =
		  NAMES("futex_wait*", "__futex_wait", "futex_do_wait", "do_futex", "sys_futex*") },
	{ PLAIN, KIND_LOCK,
	  .functions =
		  NAMES("futex_lock_pi", "mutex_lock*", "__mutex_lock*", "__ww_mutex_lock*",
			"*rt_mutex_slowlock*", "rt_mutex_wait_proxy_lock", "rtlock_slowlock*",
			"rwsem_down_*", "down_read*", "down_write*", "__down*", "*percpu_down_*",
			"percpu_rwsem_wait", "__lock_sock", "locks_lock_inode_wait",
			"flock_lock_inode_wait", "posix_lock_inode_wait", "do_lock_file_wait",
			"fcntl_setlk*", "__break_lease", "sys_flock", "*do_semtimedop", "sys_semop",
			"sys_semtimedop*") },
	{ PLAIN, KIND_SLEEP,
	  .functions = NAMES("do_nanosleep", "hrtimer_nanosleep*", "*do_cpu_nanosleep",
			     "alarm_timer_nsleep*", "sys_nanosleep*", "sys_clock_nanosleep*",
			     "timerfd_read*") },
	{ PLAIN, KIND_EVENT_LOOP, true,
	  NAMES("ep_poll", "do_epoll_wait", "do_epoll_pwait", "sys_epoll_*wait*", "inotify_read",
		"fanotify_read") },
	/* A thread may wait for its own reads and writes on a ring, as well as for work. */
	{ PLAIN, KIND_SELECT,
	  .functions = NAMES("do_select", "core_sys_select", "sys_select", "sys_pselect6*",
			     "io_cqring_wait*", "sys_io_uring_enter") },
	{ PLAIN, KIND_POLL,
	  .functions =
		  NAMES("do_poll", "do_sys_poll", "do_restart_poll", "sys_poll", "sys_ppoll*") },
	{ PLAIN, KIND_NETWORK, true,
	  NAMES("inet_csk_accept", "inet_accept", "unix_accept", "do_accept", "__sys_accept4*",
		"sys_accept*") },
	{ PLAIN, KIND_RECEIVE,
	  .functions = NAMES("sk_wait_data", "tcp_recvmsg*", "tcp_splice_read", "__skb_recv_udp",
			     "udp*_recvmsg", "unix_stream_data_wait", "unix_stream_read_generic",
			     "*unix_dgram_recvmsg", "inet*_recvmsg", "sock_recvmsg",
			     "sock_read_iter", "__sys_recv*", "sys_recv*") },
	{ PLAIN, KIND_NETWORK,
	  .functions = NAMES("sk_stream_wait_*", "tcp_sendmsg*", "sock_alloc_send_pskb",
			     "unix_wait_for_peer", "unix_*_sendmsg", "*inet_stream_connect",
			     "unix_stream_connect", "*sock_sendmsg", "sock_write_iter",
			     "__sys_connect*", "sys_connect", "__sys_send*", "sys_sendto",
			     "sys_sendm*", "rpc_wait_bit_killable", "tun_do_read") },
	{ PLAIN, KIND_PIPE,
	  .functions = NAMES("*pipe_read", "*pipe_write", "pipe_wait*", "fifo_open",
			     "wait_for_partner", "n_tty_read", "n_tty_write", "tty_read",
			     "*tty_write", "tty_wait_until_sent", "eventfd_read*", "eventfd_write",
			     "do_msgrcv", "do_msgsnd", "do_mq_timed*", "sys_mq_timed*",
			     "binder_thread_read", "binder_wait_for_work", "binder_ioctl*") },
	{ PLAIN, KIND_CHILD,
	  .functions = NAMES("do_wait", "kernel_wait*", "sys_wait4", "sys_waitid", "sys_waitpid",
			     "wait_for_vfork_done", "call_usermodehelper_exec") },
	{ PLAIN, KIND_SIGNAL, true,
	  NAMES("sys_pause", "sigsuspend", "sys_rt_sigsuspend", "do_sigtimedwait",
		"sys_rt_sigtimedwait*", "signalfd_read*", "signalfd_dequeue") },
	{ PLAIN, KIND_STOPPED,
	  .functions =
		  NAMES("do_signal_stop", "ptrace_stop", "do_freezer_trap", "__refrigerator") },
	{ PLAIN, KIND_DISK,
	  .functions = NAMES("jbd2_log_wait_commit", "__jbd2_log_wait_for_space",
			     "wait_transaction_locked", "xlog_*wait*", "xfs_log_force*",
			     "xfs_buf_iowait", "btrfs_commit_transaction", "balance_dirty_pages*",
			     "wb_wait_for_completion", "submit_bio_wait", "blk_mq_get_tag",
			     "rq_qos_wait", "*iomap_dio_rw", "*blkdev_direct_IO*",
			     "*blockdev_direct_IO", "*inode_dio_wait", "read_events",
			     "*do_io_getevents", "request_wait_answer", "filemap_fault") },

	{ WEAK, KIND_DISK,
	  .functions = NAMES("io_schedule*", "blk_io_schedule", "wait_for_completion_io*",
			     "bit_wait_io", "folio_wait_*", "wait_on_page_*", "__folio_lock*",
			     "__lock_page*", "__wait_on_buffer", "__lock_buffer", "filemap_*",
			     "generic_file_*", "*vfs_fsync*", "do_fsync", "sys_fsync",
			     "sys_fdatasync", "sys_sync*", "sys_msync", "ext4_*", "jbd2_*", "xfs_*",
			     "btrfs_*", "f2fs_*", "zfs_*", "zil_*", "nfs_*", "fuse_*") },
	{ WEAK, KIND_RECEIVE, .functions = NAMES("__skb_wait_for_more_packets") },
	{ WEAK, KIND_NETWORK, .functions = NAMES("tcp_*", "inet_*", "sock_*", "netlink_*") },
	{ WEAK, KIND_CHILD,
	  .functions = NAMES("kernel_clone", "_do_fork", "sys_vfork", "sys_clone*") },
	{ WEAK, KIND_STOPPED, .functions = NAMES("get_signal") },
	{ WEAK, KIND_SLEEP, .functions = NAMES("msleep*", "usleep_range*") },
	{ WEAK, KIND_MEMORY,
	  .functions = NAMES("*handle_mm_fault", "*lru_add_drain_all", "mempool_alloc*") },
	/* A work item's wait is not the worker's wait for one. */
	{ WEAK, KIND_UNKNOWN,
	  .functions =
		  NAMES("process_one_work", "process_scheduled_works", "io_worker_handle_work") },
	{ WEAK, KIND_SIGNAL, true,
	  NAMES("kthread", "kthreadd", "io_wq_worker", "io_wqe_worker", "io_sq_thread") },
	{ 0 },
};

enum frame_rank rank_of_kernel_frame(const char *name)
{
	const char *const *tracer = NAMES(
		"schedule", "__schedule", "__schedule_loop", "context_switch", "finish_task_switch",
		"__switch_to", "perf_trace_*", "perf_tp_event", "*perf_sw_event*",
		"trace_event_raw_event_*", "__traceiter_*", "__bpf_trace_*", "bpf_trace_run*");
	const char *const *mute =
		NAMES("schedule_*", "io_schedule*", "wait_woken", "*wait_for_common*",
		      "wait_for_completion*", "entry_SYSCALL*", "do_syscall_64", "x64_sys_call",
		      "el0*", "do_el0_svc", "invoke_syscall", "ret_from_fork*");

	if (!name)
		return RANK_MUTE;
	if (names_match(tracer, name))
		return RANK_TRACER;
	return names_match(mute, name) ? RANK_MUTE : RANK_KERNEL;
}
