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

def call1(duration) = sum_gaps(duration)
def call2(duration) = call1(duration)
def call3(duration) = call2(duration)
def call4(duration) = call3(duration)
def call5(duration) = call4(duration)
def call6(duration) = call5(duration)
def call7(duration) = call6(duration)
def call8(duration) = call7(duration)
def call9(duration) = call8(duration)
def call10(duration) = call9(duration)
def call11(duration) = call10(duration)
def call12(duration) = call11(duration)
def call13(duration) = call12(duration)

$stdout.sync = true
while (line = gets)
  puts call13((line.to_f * 1e9).to_i)
end
