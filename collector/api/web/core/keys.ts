// Knows the keys of a sample, which a filter or a group may name beside the labels of hosts.
import { isField } from "./events";

// The name and title of each row of shared/sample_keys.def. The build supplies them.
declare const SAMPLE_KEYS: [string, string][];

export const sampleKeys = SAMPLE_KEYS;

export function isPodLabel(key: string): boolean {
	return key.startsWith("pod_label_");
}

/** Whether a condition on it takes or leaves a host as a whole. */
export function isKeyOfHosts(key: string): boolean {
	return key === "host" || !(isField(key) || isPodLabel(key) || sampleKeys.some(([known]) => known === key));
}
