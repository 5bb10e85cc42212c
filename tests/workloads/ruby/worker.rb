# ruby worker.rb SECONDS: forks a worker that spins for that CPU time, and prints its pid.

def serve(stop)
  while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < stop
    count = 100_000
    count -= 1 while count > 0
  end
end

seconds = Float(ARGV.fetch(0))
worker = fork { serve(seconds) }
$stdout.syswrite("#{worker}\n")
Process.wait(worker)
