<?php
// scenes.php SCENE...: in each round, calls spin() in many ways, for so much CPU time each. For
// each it prints a line of JSON with the name of the scene and PHP's own backtrace.
namespace Shop;

function cpu_seconds(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_utime.tv_usec'] / 1e6;
}

function spin(string $scene): int
{
    echo json_encode([$scene, debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS)]), "\n";
    for ($end = cpu_seconds() + $GLOBALS['seconds'], $sum = 0; cpu_seconds() < $end;)
        for ($i = 0; $i < 20000; $i++)
            $sum = ($sum + $i) % 1000003;
    return $sum;
}

trait Priced
{
    function price() { return spin('method'); }
}

abstract class Item
{
    use Priced;

    static function create() { return (new static)->price(); }
    function __call($name, $arguments) { return $this->missing; }
    function __get($name) { return spin('magic'); }
}

class Book extends Item
{
    function closure() { return fn () => spin('closure'); }
}

class Größe
{
    static function 計算() { spin('unicode'); }
}

class Temporary
{
    function __destruct() { spin('destructor'); }
}

function compare($a, $b) { return spin('callback'); }
function sort_pair($pair) { usort($pair, 'Shop\compare'); }
function produce($scene) { yield spin($scene); }
function inner() { yield from produce('delegation'); }
function middle() { yield from inner(); }
function outer() { yield from middle(); }
function recurse($depth) { return $depth ? recurse($depth - 1) : spin('recursion'); }

function in_fiber()
{
    \Fiber::suspend();
    spin('fiber');
}

function scene(string $name): void
{
    switch ($name) {
    case 'method':
        Book::create();
        break;
    case 'magic':
        (new Book)->unknown();
        break;
    case 'closure':
        (new Book)->closure()();
        break;
    case 'anonymous':
        (new class { function run() { spin('anonymous'); } })->run();
        break;
    case 'unicode':
        Größe::計算();
        break;
    case 'destructor':
        new Temporary;
        break;
    case 'callback':
        array_map('Shop\sort_pair', [[1, 2]]);
        break;
    case 'generator':
        produce('generator')->current();
        break;
    case 'delegation':
        foreach (outer() as $value);
        break;
    case 'recursion':
        recurse(2000);
        break;
    case 'include':
        require __DIR__ . '/included.php';
        break;
    case 'eval':
        eval('if (!function_exists("évalué")) { function évalué() { Shop\spin("eval"); } }
              évalué();');
        break;
    case 'handler':
        set_error_handler(fn () => spin('handler'));
        echo $undefined;
        restore_error_handler();
        break;
    case 'fiber':
        $fiber = new \Fiber('Shop\in_fiber');
        $fiber->start();
        $fiber->resume();
        break;
    }
}

while (print("ready\n") and $seconds = (float) fgets(STDIN))
    foreach (array_slice($argv, 1) as $name)
        scene($name);
