// The states of a thread: their words and their looks. threads.css has the colours.

export interface ThreadState {
	/** Kindred states share a colour, since few colours can be told apart by everyone. Stripes part them. */
	color: string;
	striped?: boolean;
	/** Follows "waited 2 s". */
	phrase: string;
}

export const RUNNING = "running";
export const MIXED = "mixed";
export const IDLE = "idle";

export const STATES: Record<string, ThreadState> = {
	running: { color: "--running", phrase: "" },
	runqueue: { color: "--runnable", phrase: "for a free CPU" },
	throttled: { color: "--runnable", striped: true, phrase: "for its cgroup's CPU quota" },
	lock: { color: "--lock", phrase: "for a lock" },
	child: { color: "--lock", striped: true, phrase: "for a child" },
	disk: { color: "--disk", phrase: "for the disk" },
	memory: { color: "--disk", striped: true, phrase: "for memory" },
	network: { color: "--network", phrase: "for the network" },
	pipe: { color: "--network", striped: true, phrase: "for a pipe" },
	timer: { color: "--timer", phrase: "for a timer" },
	poll: { color: "--timer", striped: true, phrase: "for any of several files" },
	other: { color: "--other", phrase: "for another reason" },
};

/** A later collector may know more reasons. */
export function stateNamed(state: string): ThreadState {
	return Object.hasOwn(STATES, state) ? STATES[state] : STATES.other;
}

export function isRunnable(state: string): boolean {
	return stateNamed(state).color === "--runnable";
}
