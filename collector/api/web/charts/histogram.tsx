// Bars for the powers of two of a histogram, of which a click or a drag chooses some.
import { MouseEvent, PointerEvent, useState } from "react";
import { Bucket } from "../core/answers";
import { counted, duration } from "../core/format";
import { largest } from "./series";
import { Point, Tooltip } from "./tooltip";

export type Bounds = Pick<Bucket, "min_period" | "max_period">;

interface Props {
	buckets: Bucket[];
	/** What is counted, in the singular. */
	noun: string;
	chosen: Bounds | null;
	onChoose: (bounds: Bounds) => void;
}

const MOST_TICKS = 5;

/** The API leaves out the empty buckets. */
function withEmpty(buckets: Bucket[]): Bucket[] {
	const all = buckets.slice(0, 1);
	for (const bucket of buckets.slice(1)) {
		for (let low = all[all.length - 1].max_period; low > 0 && low < bucket.min_period; low *= 2)
			all.push({ min_period: low, max_period: 2 * low, count: 0, sum: 0 });
		all.push(bucket);
	}
	return all;
}

function joined(a: Bounds, b: Bounds): Bounds {
	return { min_period: Math.min(a.min_period, b.min_period), max_period: Math.max(a.max_period, b.max_period) };
}

export function Histogram({ buckets, noun, chosen, onChoose }: Props): JSX.Element {
	const all = withEmpty(buckets);
	const [cursor, setCursor] = useState<{ bucket: Bucket; at: Point } | null>(null);
	const [pressed, setPressed] = useState<Bucket | null>(null);
	const marked = pressed && cursor ? joined(pressed, cursor.bucket) : chosen;
	const isMarked = (bucket: Bucket): boolean => !!marked && bucket.max_period > marked.min_period && bucket.min_period < marked.max_period;
	const describe = (bucket: Bucket): string => `${duration(bucket.min_period)} to ${duration(bucket.max_period)}: ` +
		`${counted(bucket.count, noun)}${bucket.count ? `, ${duration(bucket.sum)} in all` : ""}`;

	function bucketUnder({ clientX, currentTarget }: PointerEvent): Bucket {
		const box = currentTarget.getBoundingClientRect();
		return all[Math.max(0, Math.min(Math.floor((clientX - box.left) / box.width * all.length), all.length - 1))];
	}

	function press(pointer: PointerEvent): void {
		if (pointer.button !== 0) return;
		pointer.currentTarget.setPointerCapture(pointer.pointerId);
		setPressed(bucketUnder(pointer));
	}

	function cancel(): void {
		setPressed(null);
		setCursor(null);
	}

	function choose(bounds: Bounds, { shiftKey }: MouseEvent): void {
		cancel();
		onChoose(shiftKey && chosen ? joined(chosen, bounds) : bounds);
	}

	const bar = (bucket: Bucket, key: "count" | "sum"): JSX.Element => <span>
		{bucket[key] > 0 && <i style={{ height: `${100 * bucket[key] / largest(all.map((one) => one[key]))}%` }} />}
	</span>;
	const every = Math.ceil(all.length / MOST_TICKS);

	return <div className="histogram">
		<div className="muted titles" aria-hidden><span>{noun}s</span><span>time</span></div>
		<div className="buckets" role="group" aria-label={`Lengths of ${noun}s`} onPointerDown={press}
			onPointerMove={(pointer) => setCursor({ bucket: bucketUnder(pointer), at: { x: pointer.clientX, y: pointer.clientY } })}
			onPointerUp={(pointer) => pressed && choose(joined(pressed, bucketUnder(pointer)), pointer)}
			onPointerCancel={cancel} onPointerLeave={cancel}>
			{all.map((bucket) => <button key={bucket.min_period} aria-label={describe(bucket)} aria-pressed={isMarked(bucket)}
				onClick={(click) => click.detail === 0 && choose(bucket, click)}>
				{bar(bucket, "count")}{bar(bucket, "sum")}
			</button>)}
		</div>
		<div />
		<div className="axis" aria-hidden>{all.map((bucket, index) => index % every === 0 && index + every / 2 <= all.length &&
			<span key={index} style={{ left: `${100 * index / all.length}%` }}>{duration(bucket.min_period)}</span>)}
		</div>
		{cursor && <Tooltip at={cursor.at}>{describe(cursor.bucket)}</Tooltip>}
	</div>;
}
