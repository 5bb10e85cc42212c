// The API's answers, as far as the page reads them. docs/reference/api.md has their meaning.

export interface Loss {
	lost_events: number;
	lost_samples: number;
	dropped_samples: number;
	missing_chunks: number;
	throttles: number;
	unsampled_ns: number;
	share: number;
}

export interface Totals {
	samples: number;
	period: number;
	loss: Loss;
	cut_stacks?: number;
	warnings?: string[];
}

export interface SpanAnswer {
	now: string;
	from: string | null;
	to: string | null;
	warnings?: string[];
}

export interface Stacks {
	method: string;
	missing?: string | null;
	runtimes?: { name: string; version: string; path: string; problem: string | null }[];
}

export interface Host {
	name: string;
	labels: Record<string, string> | null;
	last_seen: string;
	open_streams: number;
	clock: { offset_ns: number | null; error_ns: number | null };
	status: { stacks?: Stacks } | null;
}

export interface StatsAnswer {
	events: { unique_name: string; samples: number }[];
}

export interface HostTimeline extends Totals {
	name: string;
	idle_samples: number;
	idle_period: number;
	points: { samples: number[]; period: number[]; idle_samples?: number[]; idle_period?: number[] };
}

export interface TimelinesAnswer {
	event: string | null;
	start: string | null;
	step_ns: number;
	loss: Loss;
	warnings?: string[];
	hosts: HostTimeline[];
}

export interface Frame {
	name: string;
	dso?: string;
	/** Only a group, such as a command, has one. */
	key?: string;
	kernel?: boolean;
	/** Only a frame of Python, Java or the like has one. */
	language?: string;
	samples: number;
	self: number;
	total: number;
}

export interface TreeAnswer extends Totals {
	event: string | null;
	pruned: { samples: number; period: number };
	frame_count: number;
	frames: Frame[];
	nodes: [depth: number, frame: number, samples: number, period: number][];
}

export interface DiffRow {
	symbol: string;
	dso: string;
	share: number;
	base_share: number;
	change: number;
	significant: boolean;
}

export interface DiffAnswer {
	row_count: number;
	significant_count: number;
	rows: DiffRow[];
}

export type StackFrame = Pick<Frame, "name" | "dso" | "kernel" | "language">;
/** Nanoseconds by state. */
export type Shares = Record<string, number>;

export interface Waker {
	comm: string;
	pid: number | null;
	tid: number | null;
}

export interface ThreadSpan {
	start_ns: number;
	length_ns: number;
	state: string;
	stack: number;
	function: string | null;
	shares?: Shares;
	idle_shares?: Shares;
	wait?: { start: string; length_ns: number; goes_on: boolean; idle: boolean; waker: Waker | null };
}

export interface Thread {
	host: string;
	pid: number;
	tid: number;
	comm: string;
	idle: boolean;
	records_waits: boolean;
	totals: Shares;
	spans: ThreadSpan[];
	longest: ThreadSpan[];
}

export interface ThreadsAnswer {
	from: string | null;
	to: string | null;
	thread_count: number;
	idle_count: number;
	loss: Loss;
	warnings?: string[];
	hosts: { name: string; records_waits: boolean }[];
	threads: Thread[];
	frames: StackFrame[];
	stacks: ([caller: number, frame: number] | null)[];
}

export interface Bucket {
	min_period: number;
	max_period: number;
	count: number;
	sum: number;
}

export interface HistogramAnswer {
	count: number;
	max: number | null;
	quantiles: { p50: number; p99: number } | null;
	buckets: Bucket[];
}
