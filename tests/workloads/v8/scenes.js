// node scenes.js SCENE SECONDS: each scene has stacks that the tests know.
'use strict';
const cluster = require('cluster');
const fs = require('fs');
const vm = require('vm');
const { Worker, isMainThread, workerData } = require('worker_threads');
const repeat = require('./repeat.js');

const [scene, seconds] = isMainThread ? process.argv.slice(2) : workerData;

function spin(count) {
	let x = 1;
	for (let i = 0; i < count; i++) x = (Math.imul(x, 69069) + 1) | 0;
	return x;
}

// (import "js" "back" (func $back)) (func $run (export "run") (call $count) (call $back))
// (func $count (local i32) (loop (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) 1)) 1000000))))
const wasmBytes = Buffer.from(
	'0061736d01000000010401600000020b01026a73046261636b00000303020000070701037275' +
	'6e00010a1e020600100210000b1501017f0340200041016a220041c0843d470d000b0b', 'hex');

function reviver(key, value) {
	return spin(200000) + value;
}

function throughParse() {
	JSON.parse('[1, 2, 3, 4]', reviver);
}

function throughRegexp() {
	/^(a+)+b/.test('a'.repeat(18));
}

function fromWasm() {
	spin(500000);
}

function throughWasm(instance) {
	instance.exports.run();
}

function recurse(depth) {
	return depth ? recurse(depth - 1) + 1 : spin(2000000);
}

function inFirst() {
	spin(1000000);
}

function inSecond() {
	spin(1000000);
}

function nap() {
	Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
}

// Script N has outerN call innerN, and starts with N % 50 empty lines.
function generate(number) {
	const source = `${'\n'.repeat(number % 50)}function inner${number}(x) { for (let i = 0; i < 500; i++) x = (x * 3 + i) % 1001; return x; }
		function outer${number}(x) { for (let i = 0; i < 100; i++) x = inner${number}(x); return x; }
		return outer${number};`;
	return vm.compileFunction(source, [], { filename: `generated${number}.js` })();
}

const kept = [];

const scenes = {
	callbacks() {
		const instance = new WebAssembly.Instance(new WebAssembly.Module(wasmBytes),
			{ js: { back: fromWasm } });
		repeat(seconds, () => {
			throughParse();
			throughRegexp();
			throughWasm(instance);
		});
	},
	deep: () => repeat(seconds, () => recurse(1500)),
	naps: () => repeat(seconds, nap),
	// Needs --expose-gc. The fraction deoptimizes the code. Some functions outlive their code.
	churn: () => repeat(seconds, (round) => {
		const outer = generate(round);
		for (const start of [1, 2, 3, 0.5, 1.5]) outer(start);
		if (round % 5 === 0) kept.push(outer);
		if (round % 4 === 3) global.gc();
		fs.writeSync(1, `round ${round}\n`);
	}),
	first: () => repeat(seconds, inFirst),
	second: () => repeat(seconds, inSecond),
	threads() {
		for (const name of ['first', 'second']) new Worker(__filename, { workerData: [name, seconds] });
	},
	cluster() {
		if (cluster.isPrimary) {
			for (const name of ['first', 'second']) cluster.fork({ SCENE: name });
		} else {
			scenes[process.env.SCENE]();
			cluster.worker.disconnect();
		}
	},
};

scenes[scene]();
