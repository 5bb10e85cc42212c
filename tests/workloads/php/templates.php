<?php
// templates.php: in each round, compiles and renders Twig templates while Excimer, a profiler inside
// PHP, samples it. A round has at least so many samples and milliseconds of CPU time. At the end it
// prints Excimer's stacks of the last round as JSON, each from the innermost frame on.
require 'Twig/autoload.php';

const PAGE = <<<'TWIG'
{% extends "base" %}
{% block body %}
  {% for item in items|sort((a, b) => a.price <=> b.price) %}
    <li>{{ item.name|title }}: {{ item.price|number_format(2) }}{{ loop.last ? "." : "," }}</li>
  {% endfor %}
{% endblock %}
TWIG;

$items = array_map(fn ($i) => ['name' => "item <$i>", 'price' => $i * 7919 % 1000], range(1, 100));
$base = '<ul>{% block body %}{% endblock %}</ul>';
$page = 0;

function cpu_milliseconds(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] * 1e3 + $usage['ru_utime.tv_usec'] / 1e3;
}

while (print("ready\n") and $count = (float) fgets(STDIN)) {
    $profiler = new ExcimerProfiler;
    $profiler->setEventType(EXCIMER_REAL);
    $profiler->setPeriod(0.001);
    $profiler->start();
    $end = cpu_milliseconds() + $count;
    for (; count($profiler->getLog()) < $count || cpu_milliseconds() < $end; $page++) {
        $loader = new Twig\Loader\ArrayLoader(['base' => $base, "page $page" => PAGE]);
        (new Twig\Environment($loader))->render("page $page", ['items' => $items]);
    }
    $profiler->stop();
}
echo json_encode(array_map(fn ($entry) => $entry->getTrace(), [...$profiler->getLog()]));
