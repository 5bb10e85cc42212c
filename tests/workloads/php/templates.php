<?php
// templates.php ROUNDS: compiles and renders Twig templates while Excimer, a profiler inside PHP,
// samples it. Prints Excimer's stacks as JSON, each from the innermost frame on.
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
$profiler = new ExcimerProfiler;
$profiler->setEventType(EXCIMER_REAL);
$profiler->setPeriod(0.002);
$profiler->start();
for ($round = 0; $round < $argv[1]; $round++) {
    $loader = new Twig\Loader\ArrayLoader(['base' => $base, "page $round" => PAGE]);
    (new Twig\Environment($loader))->render("page $round", ['items' => $items]);
}
$profiler->stop();
echo json_encode(array_map(fn ($entry) => $entry->getTrace(), [...$profiler->getLog()]));
