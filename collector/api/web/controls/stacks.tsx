// Shows how a host's agent takes stacks, and what they lack.
import { Host } from "../core/answers";
import { Badge } from "./status";

const METHODS: Record<string, string> = {
	kernel: "walked in the kernel", copies: "from copies", frame_pointers: "by frame pointers",
};

/** A sentence for each thing that keeps frames out of the host's stacks. */
export function stackProblems({ status }: Host): string[] {
	const { missing, runtimes = [] } = status?.stacks ?? {};
	return [
		...missing ? [`No BPF, so no frames of Python, Java and the like, and deep stacks are cut: ${missing}`] : [],
		...runtimes.filter((runtime) => runtime.problem).map(({ name, version, path, problem }) =>
			`${name} ${version} in ${path} has only native frames: ${problem}`),
	];
}

export function Stacks({ host }: { host: Host }): JSX.Element {
	const stacks = host.status?.stacks;
	if (!stacks) return <span className="muted">unknown</span>;
	const read = stacks.runtimes?.filter((runtime) => !runtime.problem).map(({ name, version }) => `${name} ${version}`);
	return <>
		{METHODS[stacks.method] ?? stacks.method}{" "}
		{[...new Set(read)].map((text) => <Badge key={text} kind="">{text}</Badge>)}
		{stackProblems(host).map((text, index) => <p key={index} className="notice warn">{text}</p>)}
	</>;
}
