// node steady.js SECONDS: spins under about 15 frames, 70% in hot and 30% in cold. V8 inlines both.
'use strict';

function hot(x) {
	for (let i = 0; i < 700; i++) x = (Math.imul(x, 1103515245) + 12345) | 0; // hot
	return x;
}

function cold(x) {
	for (let i = 0; i < 300; i++) x = (Math.imul(x, 1103515245) + 54321) | 0; // cold
	return x;
}

function split(x) {
	for (let i = 0; i < 200; i++) {
		x = hot(x); // split>hot
		x = cold(x); // split>cold
	}
	return x;
}

function descend(depth, x) {
	return depth ? descend(depth - 1, x) : split(x); // descend
}

function main(seconds) {
	const start = process.cpuUsage();
	for (let x = 1; process.cpuUsage(start).user < seconds * 1e6;) {
		for (let i = 0; i < 10; i++) x = descend(5, x); // main
	}
}

main(Number(process.argv[2]));
