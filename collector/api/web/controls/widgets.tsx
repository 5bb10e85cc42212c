// Small general components: links, toggles, choices, chips, menus and a copy button.
import { MouseEvent, ReactNode, useEffect, useRef, useState } from "react";
import { Changes, go, SingleKey, urlWith, useUrlState } from "../core/state";

interface LinkProps {
	to: Changes;
	title?: string;
	className?: string;
	current?: boolean;
	children: ReactNode;
}

/** A real link, so that it also opens in a new tab. */
export function Link({ to, current, ...rest }: LinkProps): JSX.Element {
	useUrlState();
	function follow(click: MouseEvent): void {
		if (click.ctrlKey || click.metaKey || click.shiftKey) return;
		click.preventDefault();
		go(to);
	}
	return <a href={urlWith(to)} onClick={follow} aria-current={current || undefined} {...rest} />;
}

interface ToggleProps {
	parameter: SingleKey;
	/** What the parameter is while the toggle is on. */
	value?: "0" | "1";
	title: string;
	children: ReactNode;
}

export function Toggle({ parameter, value = "1", title, children }: ToggleProps): JSX.Element {
	const given = useUrlState()[parameter];
	const on = Boolean(given) && /^(0|false)$/i.test(given) === (value === "0");
	return <button aria-pressed={on} title={title} onClick={() => go({ [parameter]: on ? "" : value })}>
		{children}
	</button>;
}

interface ChoiceProps {
	label: string;
	value: string;
	options: [value: string, text: string][];
	onChange: (value: string) => void;
}

export function Choice({ label, value, options, onChange }: ChoiceProps): JSX.Element {
	return <label className="choice">
		<span className="muted">{label}</span>
		<select aria-label={label} value={value} onChange={(change) => onChange(change.target.value)}>
			{options.map(([option, text]) => <option key={option} value={option}>{text}</option>)}
		</select>
	</label>;
}

export function Chip({ text, onEdit, onRemove }: { text: string; onEdit?: () => void; onRemove: () => void }): JSX.Element {
	return <span className="chip">
		{onEdit ? <button title="Edit" onClick={onEdit}>{text}</button> : <span>{text}</span>}
		<button aria-label={`Remove ${text}`} title="Remove" onClick={onRemove}>×</button>
	</span>;
}

/** Closes on Escape, on a click elsewhere, and when the focus moves on. */
export function Menu({ label, children }: { label: ReactNode; children: ReactNode }): JSX.Element {
	const element = useRef<HTMLDetailsElement>(null);
	useEffect(() => {
		function closeIfOutside({ target }: Event): void {
			if (!element.current?.contains(target as Node)) element.current?.removeAttribute("open");
		}
		const kinds = ["pointerdown", "focusin"];
		kinds.forEach((kind) => addEventListener(kind, closeIfOutside));
		return () => kinds.forEach((kind) => removeEventListener(kind, closeIfOutside));
	}, []);
	function dismiss(): void {
		element.current?.removeAttribute("open");
		element.current?.querySelector("summary")?.focus();
	}
	return <details className="menu" ref={element} onKeyDown={(key) => key.key === "Escape" && dismiss()}>
		<summary>{label}</summary>
		<div className="popup" onClick={dismiss}>{children}</div>
	</details>;
}

/** Browsers give the clipboard API only to HTTPS and loopback, and many collectors have neither. */
async function copy(text: string): Promise<boolean> {
	if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
	addEventListener("copy", (copying) => {
		(copying as ClipboardEvent).clipboardData?.setData("text/plain", text);
		copying.preventDefault();
	}, { once: true });
	return document.execCommand("copy");
}

export function CopyButton({ label, text }: { label: string; text: () => string }): JSX.Element {
	const [outcome, setOutcome] = useState("");
	async function onClick(): Promise<void> {
		setOutcome(await copy(text()) ? "Copied" : "Not copied");
		setTimeout(() => setOutcome(""), 2000);
	}
	return <button className="copy" aria-live="polite" onClick={onClick}>{outcome || label}</button>;
}
