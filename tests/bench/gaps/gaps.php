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

function call1(int $duration): int { return sum_gaps($duration); }
function call2(int $duration): int { return call1($duration); }
function call3(int $duration): int { return call2($duration); }
function call4(int $duration): int { return call3($duration); }
function call5(int $duration): int { return call4($duration); }
function call6(int $duration): int { return call5($duration); }
function call7(int $duration): int { return call6($duration); }
function call8(int $duration): int { return call7($duration); }
function call9(int $duration): int { return call8($duration); }
function call10(int $duration): int { return call9($duration); }
function call11(int $duration): int { return call10($duration); }
function call12(int $duration): int { return call11($duration); }
function call13(int $duration): int { return call12($duration); }

while ($line = fgets(STDIN))
    echo call13((int) ((float) $line * 1e9)), "\n";
