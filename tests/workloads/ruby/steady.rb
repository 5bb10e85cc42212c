# ruby steady.rb SECONDS: spends that CPU time under 15 frames, 70% in hot and 30% in cold.

def hot(count)
  sum = 0
  sum = (sum + count) & 0xffff while (count -= 1) > 0
end

def cold(count)
  sum = 0
  sum = (sum + count) & 0xffff while (count -= 1) > 0
end

def work(seconds)
  stop = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) + seconds
  while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < stop
    hot(70_000)
    cold(30_000)
  end
end

def descend(depth, seconds)
  depth.zero? ? work(seconds) : descend(depth - 1, seconds)
end

$stdout.sync = true
puts "ready"
descend(11, Float(ARGV.fetch(0)))
