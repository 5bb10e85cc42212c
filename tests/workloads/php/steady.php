<?php
// steady.php [SECONDS]: spends that much CPU time under 15 frames, 70% in hot and 30% in cold. Without
// the argument it works in rounds.

function cpu_seconds(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_utime.tv_usec'] / 1e6;
}

function hot(): int
{
    $sum = 0;
    for ($i = 0; $i < 70000; $i++)
        $sum = ($sum * 31 + $i) % 1000003;
    return $sum;
}

function cold(): int
{
    $sum = 0;
    for ($i = 0; $i < 30000; $i++)
        $sum = ($sum * 31 + $i) % 1000003;
    return $sum;
}

function work(float $seconds): void
{
    for ($end = cpu_seconds() + $seconds; cpu_seconds() < $end;) {
        hot();
        cold();
    }
}

function descend(int $depth, float $seconds): void
{
    if ($depth > 1)
        descend($depth - 1, $seconds);
    else
        work($seconds);
}

if ($argc > 1)
    descend(12, (float) $argv[1]);
while ($argc == 1 and print("ready\n") and $seconds = (float) fgets(STDIN))
    descend(12, $seconds);
