// node calls.js SECONDS: makes tiny calls of many kinds, so that most samples fall into prologues,
// epilogues, bytecode handlers and builtins. A comment `A>B` marks the only line where A calls B.
'use strict';
const repeat = require('./repeat.js');

const table = new Map([[1, 2], [3, 4]]);
const list = [1, 2, 3];

function add(a, b) {
	return (a + b) | 0;
}

function lookUp(key) {
	return table.get(key & 3) | 0;
}

function surplus(a) {
	return a ^ 5;
}

function gather(...values) {
	return values.length;
}

function visit(value) {
	return add(value, 1); // visit>add
}

class Point {
	constructor(x) {
		this.x = x;
	}
}

function* count() {
	yield 1;
}

function inner(x) {
	x = add(x, 3); // inner>add
	x += lookUp(x); // inner>lookUp
	x += surplus(x, 1, 2, 3); // inner>surplus
	return x & 0xffff;
}

function outer(x) {
	x = inner(x); // outer>inner
	x += gather(...list); // outer>gather
	x += new Point(x).x; // outer>Point
	x += count().next().value; // outer>count
	x += list.map(visit).length; // outer>visit
	return x + `${x}`.length;
}

function work(x) {
	for (let i = 0; i < 5000; i++) {
		x = outer(x); // work>outer
	}
}

repeat(Number(process.argv[2]), work);
