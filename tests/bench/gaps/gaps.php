<?php
// See gaps.c.
function sum_gaps(int $duration): int
{
    $sum = 0;
    for ($last = hrtime(true), $end = $last + $duration; $last < $end; $last = $time) {
        $time = hrtime(true);
        if ($time - $last > 1500 && $time - $last < 200000)
            $sum += $time - $last;
    }
    return $sum;
}

function descend(int $depth, int $duration): int
{
    return $depth ? relay($depth - 1, $duration) : sum_gaps($duration);
}

function relay(int $depth, int $duration): int
{
    return descend($depth - 1, $duration);
}

while ($line = fgets(STDIN))
    echo descend(12, (int) ((float) $line * 1e9)), "\n";
