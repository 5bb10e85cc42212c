// A sortable table that shows its rows a page at a time.
import { ReactNode, useMemo, useState } from "react";
import { Unit } from "../core/events";
import { count, percent } from "../core/format";
import { go, useUrlState } from "../core/state";

export interface Column<Row> {
	key: string;
	heading: string;
	title?: string;
	/** Numbers sort the largest first, and text from A. */
	value: (row: Row) => number | string;
	cell: (row: Row) => ReactNode;
	className?: string;
}

interface Props<Row> {
	label: string;
	rows: Row[];
	/** Without a choice in the URL, the order is that of defaultSort, or else that of rows. */
	columns: Column<Row>[];
	sortKey: "sort" | "host_sort" | "burst_sort";
	defaultSort?: string;
	rowClass?: (row: Row) => string;
}

const PAGE = 100;
const collator = new Intl.Collator("en", { numeric: true });

function sortBy<Row>(rows: Row[], column: Column<Row>, reversed: boolean): Row[] {
	const keyed = rows.map((row) => ({ row, value: column.value(row) }));
	keyed.sort((a, b) => (reversed ? -1 : 1) *
		(typeof a.value === "string" ? collator.compare(a.value, String(b.value)) : Number(b.value) - a.value));
	return keyed.map(({ row }) => row);
}

export function Table<Row>({ label, rows, columns, sortKey, defaultSort = "", rowClass }: Props<Row>): JSX.Element {
	const asked = useUrlState()[sortKey];
	const sort = columns.some(({ key }) => key === asked.replace(/^-/, "")) ? asked : defaultSort;
	const reversed = sort.startsWith("-");
	const sorter = columns.find(({ key }) => key === sort.slice(Number(reversed)));
	const sorted = useMemo(() => sorter ? sortBy(rows, sorter, reversed) : rows, [rows, sort]);
	const [shown, setShown] = useState(PAGE);
	const ascending = rows.length > 0 && (typeof sorter?.value(rows[0]) === "string") !== reversed;

	return <div className="table">
		<table aria-label={label}>
			<thead><tr>{columns.map((column) =>
				<th key={column.key} className={column.className} title={column.title}
					aria-sort={column !== sorter ? undefined : ascending ? "ascending" : "descending"}>
					<button onClick={() => go({ [sortKey]: sort === column.key ? `-${sort}` : column.key })}>
						{column.heading}
					</button>
				</th>)}
			</tr></thead>
			<tbody>{sorted.slice(0, shown).map((row, index) =>
				<tr key={index} className={rowClass?.(row)}>
					{columns.map((column) => <td key={column.key} className={column.className}>{column.cell(row)}</td>)}
				</tr>)}
			</tbody>
		</table>
		{rows.length === 0 && <p className="placeholder">Nothing matches.</p>}
		{rows.length > shown && <button className="more" onClick={() => setShown(shown * 3)}>
			Show more of {count(rows.length)}
		</button>}
	</div>;
}

/** A period and its share, in front of a bar. */
export function Meter({ unit, part, whole }: { unit: Unit; part: number; whole: number }): JSX.Element {
	return <span className="meter" title={unit.amount(part)}>
		<i style={{ width: `${100 * part / whole || 0}%` }} />
		<span className="muted">{unit.amount(part)}</span> <span>{percent(part / whole)}</span>
	</span>;
}
