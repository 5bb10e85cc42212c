# See gaps.c.
def sum_gaps(duration)
  sum = 0
  last = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  finish = last + duration
  while last < finish
    time = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
    sum += time - last if time - last > 1500 && time - last < 200_000
    last = time
  end
  sum
end

def descend(depth, duration)
  depth > 0 ? relay(depth - 1, duration) : sum_gaps(duration)
end

def relay(depth, duration)
  descend(depth - 1, duration)
end

$stdout.sync = true
while (line = gets)
  puts descend(12, (line.to_f * 1e9).to_i)
end
